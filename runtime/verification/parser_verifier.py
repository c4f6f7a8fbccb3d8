"""Verifies a parser's manifest against what the engine, the readers and the writers assume of it."""

import math

from kakari.runtime.data.batch import LABELS
from kakari.runtime.data.grammar_config import GrammarConfig, OutputSpec, Tagset
from kakari.runtime.decoding.candidate_scoring import MAX_PASSES
from kakari.runtime.storage.archive import VerificationError, require
from kakari.runtime.verification.bytecode_verifier import verify_bytecode
from kakari.runtime.verification.constant_tables import verify_strings
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL, PAIR_LEVEL, TOKEN_LEVEL, WORD_LEVEL
from kakari.runtime.vm.compiled_parser import (
    BUNSETSU_PROGRAM,
    CHUNK_PROGRAM,
    CLOSURE_PROGRAM,
    MAX_BEAM_WIDTH,
    MINIMAL_WORDS_PROGRAM,
    REPAIR_PROGRAM,
    TOKENS_PROGRAM,
    TREE_INDEPENDENT_PROGRAM,
    WORDS_PROGRAM,
    CompiledParser,
    CompiledRepair,
    get_output_program_name,
    get_pass_program_name,
)
from kakari.runtime.vm.output_names import BUILT_IN_OUTPUTS, get_class_output_names


def verify_parser(parser: CompiledParser) -> None:
    """Verify `parser` and the parsers nested in it. Raises VerificationError."""
    _verify_common_parts(parser)
    _verify_decoder(parser)
    _verify_outputs(parser)
    if parser.streaming_parser:
        require(
            parser.streaming_parser.config == parser.config, "the stream parser has a different configuration"
        )
        _verify_common_parts(parser.streaming_parser)
        _verify_decoder(parser.streaming_parser)
        _require_program(parser.streaming_parser, CLOSURE_PROGRAM, BUNSETSU_LEVEL, 1)
    for repair_parser in parser.repair_parsers:
        _verify_common_parts(repair_parser)
        tagset = repair_parser.config.tagsets[0]
        require(tagset in parser.config.tagsets, f"repairs read an undeclared tagset {tagset.name!r}")
        require(repair_parser.repairs, f"the tagset {tagset.name!r} has an empty list of repairs")
        for repair in repair_parser.repairs:
            _verify_repair(repair, parser.config.tagsets[0])
        result_count = sum(repair.result_count for repair in repair_parser.repairs)
        _require_program(repair_parser, REPAIR_PROGRAM, TOKEN_LEVEL, result_count)


def _verify_common_parts(parser: CompiledParser) -> None:
    _verify_config(parser.config)
    verify_strings(parser.string_data, parser.string_offsets, "symbols")
    column_count = len(parser.config.tagsets[0].columns)
    require(
        all(0 <= field <= column_count for field in parser.word_fields),
        f"word_fields has an index outside 0 to {column_count}",
    )
    _verify_programs(parser)
    verify_bytecode(parser)


def _verify_config(config: GrammarConfig) -> None:
    require(config.tagsets, "there is no tagset")
    names = [tagset.name for tagset in config.tagsets]
    require(len(set(names)) == len(names), "two tagsets have the same name")
    for column in ("pos", "lemma"):
        require(column in config.tagsets[0].columns, f"the tagset {names[0]!r} has no column {column}")
    for tagset in config.tagsets:
        require(
            len({"surface", *tagset.columns}) == len(tagset.columns) + 1,
            f"the tagset {tagset.name!r} repeats a column",
        )
        require(
            {*tagset.tags_by_column, *tagset.lookup_columns} <= set(tagset.columns),
            f"the tagset {tagset.name!r} refers to a column that it lacks",
        )
        require("\0" not in tagset.dictionary, f"the tagset {tagset.name!r} has an invalid dictionary name")
    require(
        all(len(terminator) == 1 for terminator in config.sentence_terminators),
        "a sentence ender is not one character",
    )
    require(
        all(list(map(len, pair)) == [1, 1] for pair in config.quotation_pairs + config.parenthesis_pairs),
        "a bracket pair is not two single characters",
    )
    require(
        all(source and target for source, target in config.replacements.items()),
        "a replacement has an empty source or target",
    )
    for word in config.user_words:
        require(len(word.surface.split()) == 1, f"the user word {word.surface!r} is empty or holds a space")


def _verify_programs(parser: CompiledParser) -> None:
    instruction_count = len(parser.bytecode.instructions)
    levels = parser.register_levels.tolist()
    for name, program in parser.programs.items():
        require(
            0 <= program.start <= program.pair_start <= program.end <= instruction_count,
            f"the program {name!r} is outside the {instruction_count} instructions",
        )
        require(
            all(
                0 <= result < len(levels) and levels[result] == program.level
                for result in program.result_registers
            ),
            f"the program {name!r} has a result that is not a register of level {program.level}",
        )
        for dependency in program.dependencies:
            require(
                dependency in parser.programs
                and dependency not in (WORDS_PROGRAM, MINIMAL_WORDS_PROGRAM)
                and not parser.programs[dependency].dependencies,
                f"the program {name!r} needs {dependency!r}, which is not a shared program",
            )
    for name in (WORDS_PROGRAM, MINIMAL_WORDS_PROGRAM, TOKENS_PROGRAM, BUNSETSU_PROGRAM):
        _require_program(parser, name, WORD_LEVEL, 0)
    _require_program(parser, CHUNK_PROGRAM, TOKEN_LEVEL, 1)


def _require_program(parser: CompiledParser, name: str, level: int, result_count: int) -> None:
    if (program := parser.programs.get(name)) is None:
        raise VerificationError(f"the program {name!r} is missing")
    require(program.level == level, f"the program {name!r} has level {program.level}, not {level}")
    require(
        len(program.result_registers) == result_count,
        f"the program {name!r} has {len(program.result_registers)} results, not {result_count}",
    )


def _verify_decoder(parser: CompiledParser) -> None:
    decoder_config = parser.decoder_config
    pass_count = len(decoder_config.margins)
    require(
        1 <= decoder_config.beam_width <= MAX_BEAM_WIDTH,
        f"the beam {decoder_config.beam_width} is outside 1 to {MAX_BEAM_WIDTH}",
    )
    require(1 <= pass_count <= MAX_PASSES, f"the pass count {pass_count} is outside 1 to {MAX_PASSES}")
    require(
        all(0 <= margin < 1 << 31 for margin in decoder_config.margins), "a margin is negative or too large"
    )
    require(
        0 <= decoder_config.temperature < math.inf,
        f"the temperature {decoder_config.temperature} is negative or not finite",
    )
    _require_program(parser, TREE_INDEPENDENT_PROGRAM, PAIR_LEVEL, 1)
    for index in range(pass_count):
        score_sets = 1 if index == pass_count - 1 else 2  # all but the last hand scores to the next pass
        _require_program(parser, get_pass_program_name(index), PAIR_LEVEL, 1 + score_sets * len(LABELS))


def _verify_outputs(parser: CompiledParser) -> None:
    outputs = parser.config.outputs
    class_names = get_class_output_names(parser.config)
    for name in class_names:
        require(name in outputs, f"the output {name} is missing")
    expected_types = BUILT_IN_OUTPUTS | dict.fromkeys(class_names, (BUNSETSU_LEVEL, "number"))
    for name, output in outputs.items():
        level, kind = expected_types.get(name, (BUNSETSU_LEVEL, output.kind))
        expected = OutputSpec("token" if level == TOKEN_LEVEL else "bunsetsu", output.kind)
        require(
            output == expected and output.kind == kind,
            f"the output {name} is not a {kind} per {expected.scope}",
        )
        _require_program(parser, get_output_program_name(name), level, 1)


def _verify_repair(repair: CompiledRepair, tagset: Tagset) -> None:
    parts = [part for column_parts in repair.assignments.values() for part in column_parts]
    require(
        all(len(part) == 2 and part[0] in ("text", "capture", "value") for part in parts),
        f"the repair {repair.name!r} has an invalid setting",
    )
    used_captures = {name for kind, name in parts if kind == "capture"}
    used_captures.update(token.text for token in repair.replacement_tokens if token.is_capture)
    require(
        used_captures <= set(repair.capture_names), f"the repair {repair.name!r} uses an undeclared capture"
    )
    require(
        set(repair.assignments).union(*(token.columns for token in repair.replacement_tokens))
        <= {"surface", *tagset.columns},
        f"the repair {repair.name!r} sets a column that the tagset {tagset.name!r} lacks",
    )
    expected_count = 1 + 2 * len(repair.capture_names) + sum(kind == "value" for kind, _ in parts)
    require(
        repair.result_count == expected_count,
        f"the repair {repair.name!r} has {repair.result_count} results, not {expected_count}",
    )
