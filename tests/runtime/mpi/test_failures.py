"""What goes wrong on one rank is known on all, and none waits for ever."""

import re
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw

SUM = [3, 3, 3]


@pytest.fixture(scope="module")
def seen(on_ranks):
    """For each scene and each of its steps, what the two ranks got."""
    first, second = on_ranks(2, "rank_failures.py")
    return {scene: list(zip(first[scene], second[scene], strict=True)) for scene in first}


@pytest.mark.parametrize(
    ("step", "cause"),
    list(
        enumerate(
            [
                "different programs: on ranks 0 and 1 both are m(f32[3]), but an op or a constant differs",
                "that of rank 0 is m(f32[3]), and that of rank 1 is m(f32[4])",
                "the program is for 4 devices, but the communicator has 2 ranks",
                "the program is for 1 device, but the communicator has 2 ranks; write it with jax.shard_map",
                "missing.hlo",
                "threads must be a whole number",
                "all ranks need the same ftz, but rank 0 has False and rank 1 has True",
                "unknown target 'only_here'",
            ]
        )
    ),
)
def test_compiling_fails_on_every_rank(seen, step, cause):
    for message in seen["refusals"][step]:
        assert message.startswith("Error: ") and cause in message


def test_texts_that_are_only_spelt_differently_are_one_program(seen):
    assert seen["refusals"][-1] == (SUM, SUM)


def test_ranks_share_the_cache_and_the_cores(seen):
    (first, second), alone = seen["sharing"]
    assert (first[0], second[0]) == (False, True)
    assert first[1] == second[1] == max(1, first[2] // 2)
    assert alone == ([1, 1, 1], [2, 2, 2])


@pytest.mark.parametrize("scene", ["recovery", "recovery_on_the_host"])
def test_ranks_that_all_catch_a_failure_can_go_on(seen, scene):
    on_both, sound, wrong_shape, raised, other, again = seen[scene]
    assert all(message.startswith("Error: parameter 0") for message in on_both)
    assert wrong_shape[0] == wrong_shape[1].replace("Error: ", "Error: rank 1 failed: ")
    assert "rank 1 failed" in raised[0] and all("ValueError: negative" in message for message in raised)
    assert (sound, other, again) == ((SUM, SUM), ([30, 30, 30],) * 2, (SUM, SUM))


def test_a_wait_in_native_code_can_be_interrupted(seen):
    assert seen["interruption"][0] == ("KeyboardInterrupt: ", "Error: rank 0 failed: it was interrupted")
    assert seen["interruption"][1] == (SUM, SUM)


def test_ranks_never_go_on_from_different_calls(seen):
    (result, failure), afterwards = seen["failure_seen_by_one"]
    assert result == SUM and "returned a wrong value" in failure
    assert all("rank 1 failed" in each and "returned a wrong value" in each for each in afterwards)


def test_ranks_that_go_different_ways_are_told_so(seen):
    diverged, afterwards = seen["different_calls"]
    assert all("as compiled in step 1, but rank 1 is calling 'm', as compiled in step 2" in each for each in diverged)
    assert all("can no longer work together" in each for each in afterwards)
    assert all("rank 0 is compiling, but rank 1 is calling" in each for each in seen["call_against_compilation"][0])


@pytest.mark.parametrize(
    ("how", "messages"),
    [
        ("raise", ["ValueError: the data ran out", "rank 1 failed, which ends the job"]),
        pytest.param("interrupt", ["rank 1 was interrupted, which ends the job"], marks=pytest.mark.more_ranks),
        pytest.param("exit", ["rank 1 has exited, while rank 0 is calling"], marks=pytest.mark.more_ranks),
    ],
)
def test_one_rank_ends_the_job(launch, how, messages):
    status, printed = launch(2, "rank_ending.py", how)
    assert status != 0 and all(message in printed for message in messages), printed


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("raise SystemExit(3)", "rank 1 exited with status 3, which ends the job"),
        pytest.param("sys.exit('no data')", "rank 1 exited with status 1", marks=pytest.mark.more_ranks),
        pytest.param("exit(4)", "rank 1 exited with status 4", marks=pytest.mark.more_ranks),
        pytest.param("imported_exit(5)", "rank 1 exited with status 5", marks=pytest.mark.more_ranks),
        pytest.param("1 / 0", "rank 1 failed, which ends the job", marks=pytest.mark.more_ranks),
    ],
)
def test_importing_is_enough_for_a_failure_to_end_the_job(launch, statement, message):
    status, printed = launch(2, "rank_early_ending.py", statement)
    assert status != 0 and message in printed, printed


@pytest.mark.more_ranks
def test_an_exit_that_is_caught_or_succeeds_ends_nothing(launch):
    caught = "try: sys.exit(3)\nexcept SystemExit as error: assert error.code == 3"
    assert launch(2, "rank_early_ending.py", caught) == (0, "")


@pytest.mark.more_ranks
def test_an_aborted_launch_leaves_no_shared_memory_for_a_later_one_to_trip_over(launch):
    script = "from mpi4py import MPI; print(open('/proc/self/maps').read(), flush=True); MPI.COMM_WORLD.Barrier()"
    status, printed = launch(2, "-c", f"{script}; MPI.COMM_WORLD.Abort(1)")
    segments = re.findall(r"/dev/shm/mpich_shm_[0-9a-f]+_0", printed)
    assert status != 0 and segments and not any(Path(each).exists() for each in segments), printed


@pytest.mark.more_ranks
def test_communicators_do_not_run_out(on_ranks):
    assert on_ranks(2, "rank_lifetimes.py") == [{(2, 2, 2)}] * 2


@pytest.mark.more_ranks
@pytest.mark.parametrize(("ranks_here", "notes"), [(2, 1), (64, 0)])
def test_open_mpis_binding_is_pointed_out_once_if_it_leaves_cores_idle(launch, ranks_here, notes):
    script = f"""if True:
        import os, fusewright as fw
        from mpi4py import MPI
        os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"], os.cpu_count = "{ranks_here}", lambda: 64
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for _ in range(2):
            fw.compile("x = u32[] replica-id()", comm=MPI.COMM_WORLD, target="interpreter")"""
    status, printed = launch(2, "-c", script)
    assert (status, printed.count("--bind-to none")) == (0, notes), printed


@pytest.mark.more_ranks
def test_a_script_may_finalize_mpi_itself(launch):
    assert launch(2, "rank_ending.py", "finalize") == (0, "")


@pytest.mark.more_ranks
def test_the_command(launch, tmp_path):
    program = tmp_path / "gather.hlo"
    program.write_text("HloModule m ENTRY e { x = s32[2] parameter(0) ROOT y = s32[4] all-gather(x), dimensions={0} }")
    np.save(tmp_path / "in0.npy", np.int32([1, 2]))
    command = ["-m", "fusewright", "run", program, "--mpi", "--check", "-i", tmp_path / "in{rank}.npy"]
    status, printed = launch(2, *command)
    assert status != 0 and "cannot read" in printed and "in1.npy" in printed and "Traceback" not in printed, printed
    np.save(tmp_path / "in1.npy", np.int32([3, 4]))
    status, printed = launch(2, *command, "-o", tmp_path / "out.npz")
    assert status == 0 and "rank 1: out0: s32[4]" in printed and "rank 1: The results agree" in printed, printed
    for rank in range(2):
        assert np.load(tmp_path / f"out.{rank}.npz")["out0"].tolist() == [1, 2, 3, 4]


def test_comm_must_be_a_communicator():
    with pytest.raises(fw.Error, match="comm must be an mpi4py communicator"):
        fw.compile("x = f32[] parameter(0)", comm=2)
