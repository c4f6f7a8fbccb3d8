"""The names of the `output` values that have a built-in meaning."""

from kakari.runtime.data import coordination
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, REGISTER_BITS, TOKEN_LEVEL

# The level and kind that the writers assume for each output with a built-in meaning.
BUILT_IN_OUTPUTS = {
    **dict.fromkeys(("head_token", "function_token"), (BUNSETSU_LEVEL, "token")),
    **dict.fromkeys(("knp_pos", "knp_subpos", "knp_conjtype", "knp_conjform"), (TOKEN_LEVEL, "number")),
    **dict.fromkeys(("upos", "token_deprel"), (TOKEN_LEVEL, "text")),
    "deprel": (PAIR_LEVEL, "text"),
    **dict.fromkeys(("conjunct_start", "conjunct_end", "conjunct_marker"), (PAIR_LEVEL, "token")),
    "conjunct_level": (PAIR_LEVEL, "number"),
}
_BUILT_IN_BUNSETSU_OUTPUTS = {"head_token", "function_token", "deprel", *coordination.COORDINATION_OUTPUTS}


def get_class_output_names(config: GrammarConfig) -> list[str]:
    """Return the names of the outputs that hold the class bitsets of `config`."""
    return [f"classes.{start // REGISTER_BITS}" for start in range(0, len(config.class_names), REGISTER_BITS)]


def get_user_output_names(config: GrammarConfig) -> list[str]:
    """Return the bunsetsu outputs of `config` that have no built-in meaning."""
    reserved_names = _BUILT_IN_BUNSETSU_OUTPUTS.union(get_class_output_names(config))
    return [
        name
        for name, output in config.outputs.items()
        if output.scope == "bunsetsu" and name not in reserved_names
    ]
