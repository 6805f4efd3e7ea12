"""Sends one growing file to the store, as parts that never change."""

import contextlib
import re
import struct
from pathlib import Path

from eventbus._record import summaries
from eventbus._record.code import KEPT_SUFFIXES
from eventbus._record.folders import beside_attempt
from eventbus._record.output_file import output_beside
from eventbus._record.stop_requests import StopRequest, answer_in, answered
from eventbus._record.stores import layout
from eventbus._record.stores.client import Store
from eventbus._record.stores.sent import Sent, SentFile, digest_of

_PART_BYTES, _TAIL_BYTES, _BYTES_WORTH_A_SUMMARY = 2**23, 256, 2**18
_SECONDS_BETWEEN_URGENT_PARTS, _SECONDS_FOR_THE_JOBS_ANSWER = 1.0, 10.0
_MOST_PARTS_BEYOND_THE_HEAD = 16
_END = re.compile(rb'^\{"kind":"run_end"', re.MULTILINE)
_SIGNAL = rb'\{"kind":"heartbeat"[^\n]*"signal"'
_URGENT = re.compile(rb'^(\{"kind":"(run_end|eval_end|predict_end|alert|checkpoint)"|%b)' % _SIGNAL, re.MULTILINE)
_ATTEMPT = re.compile(rb'"run":"([^"]+)"')


class Sending:
    """A file of TensorBoard's. Each part is an event file of its own there, and their names sort in order."""

    def __init__(self, store: Store, root: Path, path: Path) -> None:
        self._store, self._path, self._ledger = store, path, SentFile(root, path)
        self._name = path.relative_to(root).as_posix()
        self._sent = Sent()

    def send(self, now: float, *, is_last: bool) -> None:
        """What is due, or with `is_last` all. It raises TimeoutError while another process is at it."""
        with self._ledger.locked(60 if is_last else 0):
            self._sent = self._ledger.load() or Sent()
            if not self._sent.is_fetched:
                self._send(now, is_last=is_last)

    def _send(self, now: float, *, is_last: bool) -> None:
        if is_last or _is_over(self._sent.sent_at, layout.PART_SECONDS, now):
            self._send_parts(now)

    def is_settled(self) -> bool:
        """Whether the store has all that the file has now."""
        if (sent := self._ledger.load()) is None:
            return False
        self._sent = sent
        return sent.is_fetched or not self._next_part()  # a killed job may leave half a line

    def forget(self) -> None:
        self._ledger.delete()

    def _send_parts(self, now: float) -> None:
        sent, size = self._sent, self._path.stat().st_size
        while sent.size < size and (data := self._next_part()):
            sent.next_end = sent.size + len(data)
            self._ledger.save(sent)
            self._put(len(sent.ends) + 1, data)
            sent.ends, sent.next_end, sent.sent_at = [*sent.ends, sent.next_end], None, now
            self._ledger.save(sent)

    def _next_part(self) -> bytes:
        sent = self._sent
        with self._path.open("rb") as file:
            file.seek(sent.size)
            if sent.next_end is not None:
                return file.read(sent.next_end - sent.size)
            data = file.read(_PART_BYTES)
            while not (length := self._whole_length(data)) and (more := file.read(_PART_BYTES)):
                data += more
        return data[:length]

    def _whole_length(self, data: bytes) -> int:
        """A record is its length, a checksum, its data and another checksum."""
        end = 0
        while end + 8 <= len(data) and (after := end + 16 + struct.unpack_from("<Q", data, end)[0]) <= len(data):
            end = after
        return end

    def _put(self, number: int, data: bytes) -> None:
        self._store.put(f"{self._name}.{number:06}", data)


class AttemptSending(Sending):
    """An event file, with its head, its output and its code. It also passes on a request to stop."""

    _searched_to = 0
    _is_urgent = False

    @property
    def _stream(self) -> str:
        return f"{self._name.removesuffix('.jsonl')}-{self._sent.first_bytes}{'-again' * self._sent.rewrites}"

    def _whole_length(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def _put(self, number: int, data: bytes) -> None:
        self._store.put(layout.part_of(self._stream, number), layout.zipped(data))
        self._sent.has_ended |= _END.search(data) is not None

    def is_settled(self) -> bool:
        return super().is_settled() and self._sent.parts_in_head == len(self._sent.ends)

    def _send(self, now: float, *, is_last: bool) -> None:
        with self._path.open("rb") as file:
            start = file.readline()
        if not start.endswith(b"\n"):
            return
        self._begin_again_if_rewritten(start)
        sent = self._sent
        summary = _read(Path(summaries.beside(self._path)))  # first, so that it covers nothing that the store lacks
        is_urgent = self._has_urgent_lines() and _is_over(sent.sent_at, _SECONDS_BETWEEN_URGENT_PARTS, now)
        if is_last or is_urgent or _is_over(sent.sent_at, layout.PART_SECONDS, now):
            self._send_parts(now)
            self._is_urgent = False
            self._send_head(summary, now, is_last=is_last)
        elif sent.has_ended and sent.size == self._path.stat().st_size:
            self._send_head(summary, now, is_last=True)
        has_just_ended = sent.has_ended and sent.output_at < sent.sent_at
        if is_last or has_just_ended or _is_over(sent.output_at, layout.OUTPUT_SECONDS, now):
            self._send_output(now)
        self._send_code()
        is_speaking = now - self._path.stat().st_mtime < layout.HEAD_SECONDS
        if (
            is_speaking
            and not (is_last or sent.has_ended)
            and _is_over(sent.asked_for_stop_at, layout.STOP_SECONDS, now)
        ):
            self._pass_on_stop(start, now)

    def _begin_again_if_rewritten(self, start: bytes) -> None:
        """Readers join the two as copies of one attempt."""
        first_bytes, sent = digest_of(start), self._sent
        if first_bytes != sent.first_bytes:
            self._sent, self._searched_to = Sent(first_bytes=first_bytes), 0
        elif self._path.stat().st_size < (sent.next_end or sent.size):
            self._sent, self._searched_to = Sent(first_bytes=first_bytes, rewrites=sent.rewrites + 1), 0

    def _has_urgent_lines(self) -> bool:
        if not self._is_urgent:
            with self._path.open("rb") as file:
                begin = file.seek(max(self._searched_to, self._sent.size))
                data = file.read(_PART_BYTES)
            self._searched_to = begin + self._whole_length(data)
            self._is_urgent = len(data) == _PART_BYTES or _URGENT.search(data) is not None
        return self._is_urgent

    def _send_head(self, summary: bytes, now: float, *, is_last: bool) -> None:
        sent, first_line = self._sent, summary.partition(b"\n")[0] + b"\n"
        digest, beyond = digest_of(first_line), len(sent.ends) - sent.parts_in_head
        is_final = (is_last or sent.has_ended) and (beyond > 0 or digest != sent.summary_in_head)
        is_old = beyond > 0 and _is_over(sent.head_at, layout.HEAD_SECONDS - layout.PART_SECONDS, now)
        if not (is_final or is_old or beyond >= _MOST_PARTS_BEYOND_THE_HEAD):
            return
        if summary and sent.size > _BYTES_WORTH_A_SUMMARY:
            self._store.put(layout.beside(self._stream, summaries.SUFFIX), summary)
        head = layout.Head(sent.ends, sent.has_ended, first_line.decode(errors="replace"))
        self._store.put(layout.head_of(self._stream), head.encoded())
        sent.parts_in_head, sent.summary_in_head, sent.head_at = len(sent.ends), digest, now
        self._ledger.save(sent)

    def _send_output(self, now: float) -> None:
        sent, path = self._sent, output_beside(self._path)
        if not path.exists() or (sent.has_ended and path.stat().st_size == sent.output_end):
            return
        content, tail = _read(path), sent.output_tail.encode("latin-1")
        begin = sent.output_end
        if not content.endswith(tail, 0, begin):
            begin = content.rfind(tail) + len(tail) if tail in content else 0
        if (end := self._whole_length(content)) > begin:
            name = f"{layout.output_of(self._stream)}/{sent.output_parts + 1:06}.log.gz"
            self._store.put(name, layout.zipped(content[begin:end]))
            sent.output_parts, sent.output_end = sent.output_parts + 1, end
            sent.output_tail = content[max(0, end - _TAIL_BYTES) : end].decode("latin-1")
        sent.output_at = now
        self._ledger.save(sent)

    def _send_code(self) -> None:
        for suffix in KEPT_SUFFIXES:
            if suffix not in self._sent.code and (text := _read(beside_attempt(self._path, suffix))):
                self._store.put(layout.beside(self._stream, suffix), text)
                self._sent.code.append(suffix)
                self._ledger.save(self._sent)

    def _pass_on_stop(self, start: bytes, now: float) -> None:
        self._sent.asked_for_stop_at = now
        self._ledger.save(self._sent)
        name, attempt = layout.stop_of(self._stream), _ATTEMPT.search(start)
        request = self._store.get(name)
        if attempt and request and answer_in(request.decode(errors="replace")) is None:
            answer = StopRequest(self._path, attempt[1].decode()).ask_and_wait(_SECONDS_FOR_THE_JOBS_ANSWER)
            if answer is not None:
                self._store.put(name, answered(answer).encode())


def _is_over(since: float, seconds: float, now: float) -> bool:
    return not 0 <= now - since < seconds


def _read(path: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()
    return b""
