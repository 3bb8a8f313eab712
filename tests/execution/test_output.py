from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.execution.output import Output, StreamWriter


@given(st.lists(st.binary(max_size=200), max_size=12), st.integers(16, 400))
def test_head_and_tail_are_kept_under_the_cap(tmp_path_factory, chunks, cap):
    folder, whole = tmp_path_factory.mktemp("job"), b"".join(chunks)
    writer = StreamWriter(folder, "stdout", cap)
    for chunk in chunks:
        writer.write(chunk)
    writer.close()
    stream = Output(folder).stream("stdout")
    assert stream.size == len(whole)
    assert sum(path.stat().st_size for path in Output(folder).paths()) <= cap
    assert all(b"".join(stream.read(*span)) == whole[span.start : span.end] for span in stream.spans)
    kept = b"".join(stream.read())
    assert kept.startswith(whole[: cap // 2])
    assert kept.endswith(whole[-(cap // 8 * 3) :])
    assert len(stream.spans) <= 2
