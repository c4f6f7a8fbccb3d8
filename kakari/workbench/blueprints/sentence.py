"""Endpoints that parse and explain one sentence, with the last grammar that compiled."""

from flask import Blueprint, Response
from pydantic import Field

from kakari.explanation.explainer import Explainer
from kakari.explanation.results import Question
from kakari.workbench import parse_service
from kakari.workbench.blueprints.messages import (
    DraftsRequest,
    get_workspace,
    make_json_response,
    make_response_with_file_names,
    parse_request,
)

blueprint = Blueprint("sentence", __name__)


class SentenceRequest(DraftsRequest):
    """Selects a sentence of `text` by index, or gives the bunsetsu of one sentence as `chunks`."""

    text: str = Field(alias="text")
    sentence_index: int = Field(alias="number")
    chunks: list[str] | None = Field(alias="chunks")


class ParseRequest(SentenceRequest):
    view: str = Field(alias="view")  # "best" adds the n-best trees, "steps" the incremental parse


class ExplainRequest(SentenceRequest):
    dependent: int = Field(alias="dependent")
    head: int | None = Field(alias="head")
    label: str | None = Field(alias="label")
    rule_name: str | None = Field(alias="rule")


class ExplainStepRequest(DraftsRequest):
    text: str = Field(alias="sentence")
    chunks: list[str] | None = Field(alias="chunks")
    step_number: int = Field(alias="step")


class CompleteRequest(DraftsRequest):
    chunks: list[str] = Field(alias="chunks")
    heads: list[int | None] = Field(alias="heads")
    labels: list[str | None] = Field(alias="labels")


@blueprint.post("/api/parse")
def parse_sentence() -> Response:
    """Return the trees of one sentence, and whether the drafts have errors that make them outdated."""
    body = parse_request(ParseRequest)
    with get_workspace().lock_editor_compiler() as compiler:
        compiled = compiler.compile_or_reuse_last_valid(body.drafts)
        batch, sentence_count = parse_service.select_sentence(
            compiled, body.text, body.sentence_index, body.chunks
        )
        nbest = parse_service.NBEST_TREE_COUNT if body.view == "best" else 1
        parses = parse_service.parse_batch(compiled, batch, nbest)
        steps = None
        if body.view == "steps":
            steps = parse_service.parse_incrementally(compiled, parses[0]["text"], body.chunks)
        return make_json_response(
            {"count": sentence_count, "parses": parses, "steps": steps, "outdated": bool(compiler.errors)}
        )


@blueprint.post("/api/explain")
def explain_arc() -> Response:
    """Return the output of `kakari explain` for one dependent."""
    body = parse_request(ExplainRequest)
    with get_workspace().lock_editor_compiler() as compiler:
        compiled = compiler.compile_or_reuse_last_valid(body.drafts)
        batch, _ = parse_service.select_sentence(compiled, body.text, body.sentence_index, body.chunks)
        question = Question(body.dependent, body.head, body.label, body.rule_name)
        return make_response_with_file_names(Explainer(compiled.grammar, question).explain_sentence(batch))


@blueprint.post("/api/explain_step")
def explain_step() -> Response:
    """Return the output of `kakari explain --step`."""
    body = parse_request(ExplainStepRequest)
    with get_workspace().lock_editor_compiler() as compiler:
        compiled = compiler.compile_or_reuse_last_valid(body.drafts)
        explanation = parse_service.explain_step(compiled, body.text, body.chunks, body.step_number)
        return make_response_with_file_names(explanation)


@blueprint.post("/api/complete")
def complete_tree() -> Response:
    """Return the best tree that has the requested bunsetsu and arcs."""
    body = parse_request(CompleteRequest)
    with get_workspace().lock_editor_compiler() as compiler:
        compiled = compiler.compile_or_reuse_last_valid(body.drafts)
        batch = parse_service.tokenize_chunks(compiled, body.chunks)
        parse_service.annotate_arcs(batch, body.heads, body.labels)
        return make_json_response(parse_service.parse_batch(compiled, batch, keep_arcs=True)[0])
