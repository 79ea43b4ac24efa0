"""The `progress` argument: nothing, a tqdm bar, or a callable that gets (done, total)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = bool | Callable[[int, int], object] | None
Advance = Callable[[int], object]


@contextmanager
def track(progress: Progress, total: int, label: str) -> Iterator[Advance]:
    """Yield a function that reports that some more of at most `total` steps are done.

    Work that ends early counts as complete.
    """
    if callable(progress):
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            progress(done, total)

        yield advance
        if done < total:
            advance(total - done)
    elif progress:
        from tqdm.auto import tqdm

        with tqdm(total=total, desc=label) as bar:
            yield bar.update
            bar.update(total - bar.n)
    else:
        yield lambda steps: None
