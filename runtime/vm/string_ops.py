"""Opcodes on the characters of strings: regular expressions, substrings and trie matching."""

from kakari.runtime.jit.decorators import inline_kernel
from kakari.runtime.jit.intrinsics import select_branchless, to_int64
from kakari.runtime.jit.pointers import Pointer, get_pointer
from kakari.runtime.structures.hash_table import look_up_pair
from kakari.runtime.structures.string_table import StringArrays, intern_string
from kakari.runtime.vm.bytecode import Opcode

# The constants of a regex DFA, in order: the character class count and the range count; the idle state, in
# which no match has begun; for each byte, whether a character that ends in it can begin a match; each range's
# first code point; each range's class; and a row for each state, with its acceptance and its transitions.
REGEX_CLASS_COUNT, REGEX_RANGE_COUNT, REGEX_IDLE_STATE, REGEX_START_BYTES = range(4)
REGEX_RANGE_STARTS = REGEX_START_BYTES + 256
ACCEPTS_AT_END = 1
ACCEPTS_NOW = 2

# A trie's keys are (state, byte), and (state, TRIE_ENTRY_END) where an entry ends.
_TRIE_ROOT = 1
TRIE_ENTRY_END = 256
WITHIN_ENTRY = 1
CONTINUES_ENTRY = 2


@inline_kernel
def _find_character_end(data: Pointer, offset: int, end: int) -> int:
    """Return the end of the UTF-8 character at `data[offset]`, which is at most `end`."""
    offset += 1
    while offset < end and data[offset] & 0xC0 == 0x80:
        offset += 1
    return offset


@inline_kernel
def _decode_character(data: Pointer, offset: int, end: int) -> int:
    """Return the code point of the single character `data[offset:end]`."""
    code_point: int = data[offset] & (0x7F if end == offset + 1 else 0xFF >> (end - offset + 1))
    for index in range(offset + 1, end):
        code_point = code_point << 6 | data[index] & 0x3F
    return code_point


@inline_kernel
def _search_regex(data: Pointer, offset: int, end: int, automaton: Pointer) -> bool:
    """Return whether the DFA `automaton` finds a match in `data[offset:end]`."""
    range_count = automaton[REGEX_RANGE_COUNT]
    state = state_table = REGEX_RANGE_STARTS + 2 * range_count
    idle_state = state_table + automaton[REGEX_IDLE_STATE] * (automaton[REGEX_CLASS_COUNT] + 1)
    while offset < end and automaton[state] != ACCEPTS_NOW:
        if state == idle_state:
            while offset < end and not automaton[REGEX_START_BYTES + data[offset]]:
                offset += 1
            if offset == end:
                break
            while data[offset] & 0xC0 == 0x80:
                offset -= 1
        character_end = _find_character_end(data, offset, end)
        code_point = _decode_character(data, offset, character_end)
        low = 0
        remaining_count = to_int64(range_count)
        while remaining_count > 1:
            middle = low + (remaining_count >> 1)
            low = select_branchless(automaton[REGEX_RANGE_STARTS + middle] <= code_point, middle, low)
            remaining_count -= remaining_count >> 1
        next_state = automaton[state + 1 + automaton[REGEX_RANGE_STARTS + range_count + low]]
        state = state_table + next_state * (automaton[REGEX_CLASS_COUNT] + 1)
        offset = character_end
    return bool(automaton[state] != 0)


@inline_kernel
def _count_characters(data: Pointer, offset: int, end: int) -> int:
    """Return the number of UTF-8 characters in `data[offset:end]`."""
    count = 0
    for index in range(offset, end):
        count += data[index] & 0xC0 != 0x80
    return count


@inline_kernel
def _find_bytes(data: Pointer, offset: int, end: int, pattern_start: int, pattern_end: int) -> int:
    """Return where `data[pattern_start:pattern_end]` first occurs in `data[offset:end]`, or `end`."""
    last_byte = data[max(pattern_end - 1, 0)]  # the last byte of a Japanese character is the most selective
    for position in range(offset, end - (pattern_end - pattern_start) + 1):
        if pattern_start < pattern_end and data[position + pattern_end - pattern_start - 1] != last_byte:
            continue
        match_length = 0
        while (
            pattern_start + match_length < pattern_end
            and data[position + match_length] == data[pattern_start + match_length]
        ):
            match_length += 1
        if pattern_start + match_length == pattern_end:
            return position
    return end


@inline_kernel
def _find_substring(
    strings: StringArrays, offset: int, end: int, marker_id: int, delimiters_id: int
) -> tuple[int, int]:
    """Return the bounds of the text between a marker and a delimiter in `strings.data[offset:end]`.

    It follows the first occurrence of the string `marker_id`, and ends before any character of the string
    `delimiters_id`.
    """
    data = get_pointer(strings.data, 0)
    offsets = strings.offsets
    marker_offset = _find_bytes(data, offset, end, offsets[marker_id], offsets[marker_id + 1])
    offset = min(marker_offset + offsets[marker_id + 1] - offsets[marker_id], end)
    delimiter_offset = offsets[delimiters_id]
    while delimiter_offset < offsets[delimiters_id + 1]:
        character_end = _find_character_end(data, delimiter_offset, offsets[delimiters_id + 1])
        end = _find_bytes(data, offset, end, delimiter_offset, character_end)
        delimiter_offset = character_end
    return offset, end


@inline_kernel
def run_string_op(
    op: int,
    row_count: int,
    out: Pointer,
    operands: tuple[Pointer, Pointer, Pointer],
    affix_length: int,
    automaton: Pointer,
    strings: StringArrays,
) -> None:
    """Run `op`, one of REGEX, LENGTH, AFFIX and SUBSTRING, on `row_count` rows of `operands`, into `out`.

    The caller must have reserved capacity in `strings` for the results of AFFIX and SUBSTRING.
    """
    data = get_pointer(strings.data, 0)
    string_ids, markers, delimiters = operands
    for row in range(row_count):
        offset = to_int64(strings.offsets[string_ids[row]])
        end = to_int64(strings.offsets[string_ids[row] + 1])
        if op == Opcode.REGEX:
            out[row] = offset < end and _search_regex(data, offset, end, automaton)
        elif op == Opcode.LENGTH:
            out[row] = _count_characters(data, offset, end)
        else:
            if op == Opcode.SUBSTRING:
                offset, end = _find_substring(strings, offset, end, markers[row], delimiters[row])
            else:
                character_count = _count_characters(data, offset, end)
                is_prefix = affix_length > 0
                leading_count = (
                    min(affix_length, character_count) if is_prefix else character_count + affix_length
                )
                split_offset = offset
                for _ in range(leading_count):
                    split_offset = _find_character_end(data, split_offset, end)
                if is_prefix:
                    end = split_offset
                else:
                    offset = split_offset
            out[row] = max(intern_string(strings, strings.data, offset, end), 0)


@inline_kernel
def _follow_trie(trie: Pointer, slot_count: int, state: int, strings: StringArrays, string_id: int) -> int:
    """Return the state of `trie` after the bytes of `string_id`, starting from `state`; 0 on a mismatch."""
    for offset in range(strings.offsets[string_id], strings.offsets[string_id + 1]):
        state = look_up_pair(trie, slot_count, state, to_int64(strings.data[offset]))
        if state == 0:
            break
    return state


@inline_kernel
def match_trie_prefixes(
    row_count: int,
    out: Pointer,
    surfaces: Pointer,
    lemmas: Pointer,
    trie: Pointer,
    slot_count: int,
    strings: StringArrays,
) -> None:
    """Set `out` to 1 where a word's surface is a prefix of an entry of `trie`, or its lemma is an entry."""
    for row in range(row_count):
        lemma_state = _follow_trie(trie, slot_count, _TRIE_ROOT, strings, lemmas[row])
        out[row] = (
            _follow_trie(trie, slot_count, _TRIE_ROOT, strings, surfaces[row])
            | look_up_pair(trie, slot_count, lemma_state, TRIE_ENTRY_END)
        ) != 0


@inline_kernel
def match_trie_entries(
    row_count: int,
    out: Pointer,
    tokens: tuple[Pointer, Pointer, Pointer, Pointer],
    trie: Pointer,
    slot_count: int,
    strings: StringArrays,
) -> None:
    """Flag in `out` the token sequences that match an entry of `trie`; the last may match by its lemma.

    `tokens` has the registers of surfaces, lemmas, next tokens, and whether an entry may begin.
    """
    surfaces, lemmas, next_tokens, may_begin = tokens
    for row in range(row_count):
        out[row] = 0
    for first_token in range(1, row_count):
        token = first_token
        state = to_int64(may_begin[first_token])
        while token != 0 and state != 0:
            lemma_state = _follow_trie(trie, slot_count, state, strings, lemmas[token])
            state = _follow_trie(trie, slot_count, state, strings, surfaces[token])
            if look_up_pair(trie, slot_count, state, TRIE_ENTRY_END) or look_up_pair(
                trie, slot_count, lemma_state, TRIE_ENTRY_END
            ):
                for member in range(first_token, token + 1):
                    out[member] |= WITHIN_ENTRY if member == first_token else WITHIN_ENTRY | CONTINUES_ENTRY
            token = next_tokens[token]
