"""Life inside a server: forks, threads, Ctrl-C, limits on cores and memory, a clean import.

Each scenario runs in a process of its own, under a timeout, so that a hang or a crash fails it.
"""

import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

import fsdr
from benchmarks.timing import ROOT, peak_memory
from fsdr._core import cores, threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc and rlimits")

PREAMBLE = """
import os, signal, threading, time
import numpy as np
import fsdr

chosen = fsdr.use_backend({backend!r})
chosen.__enter__()

def bytes_held(field):  # 0 is the address space, and 1 what is resident
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[field]) * os.sysconf("SC_PAGESIZE")

def sample(n, p=10):
    X = np.random.default_rng(0).standard_normal((n, p))
    return X, X[:, 0] + X[:, 1] ** 2
"""


def execute(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def run(backend):
    preamble = PREAMBLE.format(backend=backend)
    return lambda code, **environment: execute(preamble + dedent(code), **environment)


@pytest.mark.slow
def test_a_forked_child_can_fit_after_the_parent_used_threads(run):
    run("""
        import warnings
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # BLAS's idle threads
        X, y = sample(13_000)
        def fits():
            return [
                fsdr.FC().fit(X[:2000], y[:2000]).eigenvalues_,
                fsdr.FC(solver="sketch", n_frequencies=64).fit(X, y).eigenvalues_,
            ]
        expected = fits()
        for _ in range(3):
            child = os.fork()
            if child == 0:
                signal.alarm(30)
                time.sleep(0.05)
                os._exit(0 if np.array_equal(fits(), expected) else 1)
            assert os.waitpid(child, 0)[1] == 0
            assert np.array_equal(fits(), expected)
    """)


@pytest.mark.slow
def test_eight_threads_fit_at_once_and_leave_blas_as_it_was(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info
        name = fsdr.backend_info().name
        def fit(k):
            model = [fsdr.FC, fsdr.FM, fsdr.SIR, fsdr.FourierSDR][k % 4](2)
            with fsdr.use_backend(name):
                return model.fit(*sample(600 + 10 * k)).components_
        before = threadpool_info()
        with ThreadPoolExecutor(1) as pool:  # BLAS is serial only for the main thread's fits
            expected = list(pool.map(fit, range(16)))
        assert np.allclose([fit(k) for k in range(16)], expected, rtol=0, atol=1e-6)
        with ThreadPoolExecutor(8) as pool:
            assert np.array_equal(list(pool.map(fit, range(16))), expected)
        assert threadpool_info() == before
    """)


@pytest.mark.slow
def test_ctrl_c_stops_a_fit_and_leaves_the_estimator_as_it_was(run):
    delays = run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, y = sample(300_000, 20)
        for model, n in [
            (fsdr.FC(2, solver="exact"), None),
            (fsdr.FM(2, solver="sketch", n_frequencies=20_000), None),
            (fsdr.FC(2, density="kde"), 40_000),
            (fsdr.FourierSDR(4), None),
        ]:
            before = dict(vars(model.fit(X[:200], y[:200])))
            sent = []
            def interrupt():
                sent.append(time.perf_counter())
                os.kill(os.getpid(), signal.SIGINT)
            timer = threading.Timer(0.3, interrupt)
            timer.start()
            try:
                model.fit(X[:n], y[:n])
            except KeyboardInterrupt:
                print(time.perf_counter() - sent[0])
            timer.join()
            assert vars(model).keys() == before.keys()
            assert all(vars(model)[name] is value for name, value in before.items())
            assert threading.active_count() == 1
    """).split()
    assert len(delays) == 4
    assert max(map(float, delays)) < 0.5


LIMITS = {
    "none": "pass",
    "n_jobs": "n_jobs = 1",
    "OMP_NUM_THREADS": "pass",
    "OMP_THREAD_LIMIT": "pass",
    "threadpoolctl": "import threadpoolctl; threadpoolctl.threadpool_limits(1)",
    "affinity": "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
    "quota": "fsdr._core.cores.cpu_quota = lambda: 1",  # reading it is tested below
}


@pytest.mark.sweep
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_of_one_thread_holds_for_openmp_blas_and_blocks(run, limit):
    if limit == "none" and cores.count() == 1:
        pytest.skip("there is only one core")
    code = f"""
        n_jobs = None
        {LIMITS[limit]}
        X, y = sample(6000, 120)
        def elsewhere():
            return time.process_time() - time.thread_time()
        while True:  # BLAS's threads spin for a while after they start
            before = elsewhere()
            time.sleep(0.1)
            if elsewhere() - before < 1e-4:
                break
        fsdr.FC(n_jobs=n_jobs).fit(X[:1000], y[:1000])
        fsdr.FC(solver="sketch", n_frequencies=64, n_jobs=n_jobs).fit(X, y)
        print(elsewhere() - before)
    """
    seconds_elsewhere = float(run(code, **({limit: "1"} if limit.isupper() else {})))
    assert (seconds_elsewhere > 2e-3) == (limit == "none")


V1 = "37 36 0:33 {} /sys/fs/cgroup/{} rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct"
V2 = "46 36 0:42 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("membership", "mount", "files", "quota"),
    [
        ("0::/", V2, {"cpu.max": "150000 100000"}, 2),
        ("0::/", V2, {"cpu.max": "max 100000"}, None),
        ("0::/pod/app", V2, {"pod/cpu.max": "50 100", "pod/app/cpu.max": "400 100"}, 1),
        (
            "1:cpu:/",
            V1.format("/", "cpu"),
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            None,
        ),
        (  # a container sees its own group at the top of a mount, which may have any name
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1f",
            V1.format("/docker/1f", "any"),
            {"any/cpu.cfs_quota_us": "300000", "any/cpu.cfs_period_us": "100000"},
            3,
        ),
    ],
)
def test_the_cpu_quota_is_read_from_either_cgroup_layout(tmp_path, membership, mount, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": membership, "proc/self/mountinfo": mount}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.slow
def test_binding_openmp_to_cores_leaves_them_all_usable(run):
    code = """
        from fsdr._core import threads
        reach = threads.map_in_order(lambda _: len(os.sched_getaffinity(0)), range(2))
        print(fsdr.backend_info().threads, *reach)
    """
    assert run(code, OMP_PROC_BIND="true") == run(code)


@pytest.mark.slow
def test_a_limit_that_outlasts_another_threads_fit_is_undone(run):
    run("""
        from threadpoolctl import threadpool_info, threadpool_limits
        before, turn = threadpool_info(), threading.Barrier(2)
        def pause(done, total):
            turn.wait(), turn.wait()
        fit = threading.Thread(target=fsdr.FC(progress=pause).fit, args=sample(100))
        fit.start()
        turn.wait()
        with threadpool_limits(1):
            turn.wait()
            fit.join()
        assert threadpool_info() == before
    """)


@pytest.mark.slow
def test_a_limit_set_during_a_fit_is_kept(run):
    run("""
        from threadpoolctl import ThreadpoolController
        blas = ThreadpoolController().select(user_api="blas")
        fsdr.FC(progress=lambda *_: blas.limit(limits=3)).fit(*sample(100))
        after = blas.info()
        blas.limit(limits=3)
        assert blas.info() == after
    """)


def test_budgets_only_narrow():
    everything = threads.count()
    with threads.budget(1), threads.budget(8):
        assert threads.count() == 1
    with threads.budget(-2):
        assert threads.count() == max(1, everything - 1)
    assert threads.count() == everything


def test_the_ordered_map_is_lazy_serial_inside_and_keeps_the_backend(monkeypatch):
    monkeypatch.setattr(cores, "count", lambda: 3)
    monkeypatch.setattr(threads, "_library_limit", lambda: 3)
    items = iter(range(100))
    with fsdr.use_backend("numpy"):
        results = threads.map_in_order(lambda k: (k, fsdr.backend_info()), items)
        for expected in range(10):
            k, info = next(results)
            assert (k, info.name, info.threads) == (expected, "numpy", 1)
    assert next(items) <= 16
    with pytest.raises(ZeroDivisionError):
        list(threads.map_in_order(lambda k: 1 / k, range(-5, 5)))


@pytest.mark.slow
def test_import_is_light_and_changes_no_global_state():
    execute(
        dedent("""
        import os, random, signal, sys, threading, warnings
        import numpy as np, scipy.special

        def state():
            tiny = sys.float_info.min
            return (
                (tiny / 2 > 0, tiny / 2 * 2 == tiny),  # false where subnormals are switched off
                (np.geterr(), np.get_printoptions(), list(warnings.filters), dict(os.environ)),
                (random.getstate(), np.random.get_state()[1].tobytes()),
                (signal.getsignal(signal.SIGINT), threading.active_count()),
            )

        before, loaded = state(), set(sys.modules)
        import fsdr
        assert state() == before
        known = {*sys.stdlib_module_names, "fsdr", "numpy", "cython_runtime"}
        added = {name.partition(".")[0] for name in set(sys.modules) - loaded} - known
        assert all(name.startswith("_cython") for name in added), added
        """)
    )


@pytest.mark.slow
def test_ten_thousand_fits_leak_nothing(run):
    growth = run("""
        import gc, sys
        X, y = sample(24, 3)
        def usage(fits):
            for _ in range(fits):
                fsdr.FC(1).fit(X, y)
            gc.collect()
            return np.array([bytes_held(1) // 1024, sys.getallocatedblocks(), sys.getrefcount(X)])
        before = usage(300)
        print(*usage(10_000) - before)
    """)
    kilobytes, objects, references = map(int, growth.split())
    assert kilobytes < 300
    assert objects < 300
    assert references == 0


@pytest.mark.slow
def test_a_failed_allocation_is_a_memory_error(run):
    failures = run("""
        import resource
        from fsdr._backend import kernels
        X, y = sample(3000, 1500)
        model = fsdr.FC(n_jobs=1).fit(X[:500, :200], y[:500])  # lets BLAS take its buffers
        wide = np.ones((1, 1_000_000))
        resource.setrlimit(resource.RLIMIT_AS, (bytes_held(0) + 30_000_000, -1))
        for attempt in (lambda: model.fit(X, y), lambda: kernels().gram(wide, wide)):
            try:
                attempt()
            except MemoryError:
                print("MemoryError")
        assert model.n_features_in_ == 200
        assert model.fit(X[:50, :3], y[:50]).n_features_in_ == 3
    """)
    assert failures.split() == ["MemoryError"] * 2


@pytest.fixture(scope="module")
def long_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "X.npy"
    np.save(path, np.random.default_rng(0).standard_normal((100_000, 50)))
    yield path
    path.unlink()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("solver", "steps", "layout"),
    [
        ("exact", 27, "np.array(X)"),
        ("exact", 4, "X.astype(np.float32)"),
        ("exact", 4, "np.asfortranarray(X)"),
        ("exact", 4, "X"),
        ("auto", 2, "X.astype(np.float32, order='F')"),
    ],
)
def test_working_memory_stays_within_32_megabytes(backend, long_table, solver, steps, layout):
    # The steps of a solver are all alike, so the fit stops early. `benchmarks.kernels.pairs`
    # measures whole fits.
    setup = PREAMBLE.format(backend=backend) + dedent(f"""
        X = np.load({str(long_table)!r}, mmap_mode="r")
        y = np.array(X[:, 0])  # this also maps the file's pages, which are the caller's
        data = {layout}
        def stop(done, total):
            if done == {steps}:
                raise InterruptedError
        """)
    fit = dedent(f"""
        try:
            fsdr.FC(2, solver={solver!r}, n_jobs=2, progress=stop).fit(data, y)
        except InterruptedError:
            pass
        """)
    assert 1 < peak_memory(setup, fit) <= 32
