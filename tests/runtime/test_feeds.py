import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from runtime.programs import SCALE, echo, in_background, infeed

import fusewright as fw
from fusewright.runtime import feeds


@pytest.fixture(params=["cpu", "interpreter", *CUDA, *VULKAN])
def client(request):
    with fw.Client(available(request.param)) as client:
        yield client


def random_bits(shape):
    if shape.is_tuple:
        return tuple(map(random_bits, shape.elements))
    data = np.frombuffer(np.random.default_rng(shape.size).bytes(shape.byte_size), np.uint8)
    return (data & 1 if shape.dtype.name == "pred" else data.copy()).view(shape.dtype.numpy).reshape(shape.dims)


def bits(value):
    return tuple(map(bits, value)) if type(value) is tuple else (type(value), value.dtype, value.shape, value.tobytes())


@pytest.mark.parametrize(
    "shape",
    [
        *("pred[]", "u32[3]", "f32[128,64]", "f32[2,2,3]", "s32[2,2,3,2]", "f32[80,100,8,128]", "(u32[3], pred[])"),
        *("()", "(f32[40,100,8,128], s32[])", "f32[0,3]", "((), (bf16[3], (c64[2], s8[0])), f64[])"),
    ],
)
def test_a_value_comes_through_bit_for_bit(client, shape):
    value = random_bits(fw.parse_shape(shape))
    client.transfer_to_infeed(value)
    assert bits(client.compile(infeed(shape))()) == bits(value)
    client.transfer_to_infeed(value)
    client.compile(echo(shape))(1)
    assert bits(client.transfer_from_outfeed(timeout=0)) == bits(value)


@pytest.mark.parametrize("layout", ["{0,1,2}", "{2,1,0}"])
def test_layouts_change_no_value(client, layout):
    value = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    executable = client.compile(infeed(f"f32[2,2,3]{layout}"))
    for given in (np.asfortranarray(value), value, value.astype(">f4"), value.repeat(2, 2)[..., ::2]):
        client.transfer_to_infeed(given)
        assert bits(executable()) == bits(value)


def test_a_program_that_ends_in_an_outfeed_gives_none_for_its_token(client):
    assert client.compile("sent = token[] outfeed(s8[] x, after-all())")(5) is None
    assert client.transfer_from_outfeed(timeout=0) == 5


def test_a_transfer_copies_and_results_keep_their_values(client):
    executable = client.compile(infeed("s32[2]"))
    value, results = np.zeros(2, np.int32), []
    for n in range(3):
        client.transfer_to_infeed(value)
        value[:] = n + 1
        results.append(executable())
    assert [result[0] for result in results] == [0, 1, 2]


@pytest.mark.parametrize("client", ["cpu", "interpreter"], indirect=True)
def test_the_way_in_has_two_copies(client):
    value = np.asfortranarray(np.ones((1024, 1024), np.float32))
    executable = client.compile(infeed("f32[1024,1024]"))
    tracemalloc.start()
    client.transfer_to_infeed(value)
    executable()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.1 * value.nbytes
    if "cpu" in repr(client):
        assert executable.explain().temporary_bytes == 0


def test_a_stream_longer_than_the_queues_keeps_its_order(client):
    count = 4 * feeds.MAX_ENTRIES
    running = in_background(client.compile(echo("s32[]")), count)
    in_background(lambda: [client.transfer_to_infeed(np.int32(n)) for n in range(count)])
    assert [client.transfer_from_outfeed(timeout=20) for _ in range(count)] == list(range(count))
    assert running.result(20) == (0, None)


def test_a_full_queue_makes_the_producer_wait(client):
    for n in range(feeds.MAX_ENTRIES):
        client.transfer_to_infeed(np.int32(n), timeout=0)
    with pytest.raises(TimeoutError, match="infeed queue is still full") as raised:
        client.transfer_to_infeed(np.int32(-1), timeout=0.01)
    assert isinstance(raised.value, fw.Error)
    waiting = in_background(client.transfer_to_infeed, np.int32(99))
    assert client.drop_infeed() == 0
    waiting.result(20)
    assert [client.drop_infeed() for _ in range(feeds.MAX_ENTRIES)] == [*range(1, feeds.MAX_ENTRIES), 99]


def test_bytes_fill_a_queue_too_but_any_one_value_fits(client, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_BYTES", 100)
    client.transfer_to_infeed(np.zeros(1000), timeout=0)
    with pytest.raises(TimeoutError):
        client.transfer_to_infeed(True, timeout=0)


def test_an_empty_outfeed_times_out(client):
    with pytest.raises(TimeoutError, match="outfeed queue is still empty"):
        client.transfer_from_outfeed(timeout=0.01)


def test_closing_wakes_a_program_and_a_reader(client):
    waiting = [in_background(client.compile(infeed("s32[]"))), in_background(client.transfer_from_outfeed)]
    with pytest.raises(TimeoutError):
        waiting[0].result(0.05)
    client.close()
    for future in waiting:
        with pytest.raises(fw.Error, match="closed"):
            future.result(20)
    with pytest.raises(fw.Error, match="closed"):
        client.compile(SCALE)


def test_closing_wakes_writers_and_keeps_what_was_sent(client, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_ENTRIES", 1)
    running = in_background(client.compile(echo("s32[]")), -1)
    for n in range(3):  # one in each queue, and one in the program's hands
        client.transfer_to_infeed(np.int32(n), timeout=20)
    producer = in_background(client.transfer_to_infeed, np.int32(3))
    client.close()
    for future in (running, producer):
        with pytest.raises(fw.Error, match="closed"):
            future.result(20)
    assert client.transfer_from_outfeed() == 0
    with pytest.raises(fw.Error, match="closed"):
        client.transfer_from_outfeed()


@pytest.mark.parametrize("wrong", ["s32[3]", "f32[1,3]", "(f32[3])"])
def test_a_wrong_entry_is_named_and_kept(client, wrong):
    executable = client.compile(infeed("f32[3]"))
    value, right = random_bits(fw.parse_shape(wrong)), np.ones(3, np.float32)
    client.transfer_to_infeed(value)
    client.transfer_to_infeed(right)
    for _ in range(2):
        with pytest.raises(fw.Error, match=r"^<string>:3:.*" + re.escape(f"f32[3], but the next entry is {wrong};")):
            executable()
    assert bits(client.peek_infeed()) == bits(client.drop_infeed()) == bits(value)
    assert bits(executable()) == bits(right)
    assert client.peek_infeed() is None
    with pytest.raises(fw.Error, match="nothing to drop"):
        client.drop_infeed()


def test_clients_do_not_share_queues_and_compile_uses_the_default():
    with fw.Client() as other:
        other.transfer_to_infeed(np.int32(1))
        with fw.Client.default() as default:
            default.transfer_to_infeed(np.int32(2))
            assert fw.compile(infeed("s32[]"))() == 2
        assert other.compile(infeed("s32[]"))() == 1
    assert fw.Client.default() is not default


def test_the_fused_text_feeds_in_the_same_way(client):
    text = fw.compile(echo("(s8[2], (pred[]))")).emit("hlo")
    value = (np.int8([1, 2]), (np.array(True),))
    client.transfer_to_infeed(value)
    client.compile(text)(1)
    assert bits(client.transfer_from_outfeed(timeout=0)) == bits(value)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda client: client.transfer_to_infeed([1]), "must be an array or a tuple, but got a list"),
        (lambda client: client.transfer_to_infeed((True, np.array(["a"]))), "infeed[1] has the dtype <U1"),
        (lambda client: client.transfer_to_infeed(np.zeros(1, ml_dtypes.complex32)), "no program can hold"),
        (lambda client: client.transfer_from_outfeed(timeout=-1), "timeout must be"),
        (lambda client: client.compile(SCALE, donat=0), "did you mean 'donate'"),
        (lambda client: client.compile(SCALE, target="interpreter"), "this client's target is 'cpu'"),
        (lambda client: fw.Client("cpuu"), "did you mean 'cpu'"),
        (lambda client: fw.parse("i = f32[] infeed(after-all())"), "its data and a token, but is declared as f32[]"),
        (lambda client: fw.parse("i = (f32[], token[]) infeed(f32[] x)"), "infeed takes a token"),
        (lambda client: fw.parse("o = token[] outfeed(f32[] x)"), "outfeed takes its data and a token"),
        (lambda client: fw.parse("o = outfeed(f32[] x, after-all()), outfeed_shape=s8[]"), "s8[], but its data is f32"),
        (
            lambda client: client.compile(
                "f { a = f32[] parameter(0)\n o = outfeed(a, after-all())\n ROOT r = negate(a) }\n"
                "main { x = f32[2] parameter(0)\n m = f32[2] map(x), dimensions={0}, to_apply=f }"
            ),
            "outfeed 'o' cannot be part of the function of map 'm'",
        ),
    ],
)
def test_mistakes(use, cause):
    with pytest.raises(fw.Error, match=re.escape(cause)):
        use(fw.Client())
