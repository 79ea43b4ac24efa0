from ._reference import bumps as bumps
from ._reference import gram as gram
from ._reference import instruction_set as instruction_set
from ._reference import inverse_root as inverse_root
from ._reference import leverages as leverages
from ._reference import openmp_threads as openmp_threads
from ._reference import pair_product as pair_product
from ._reference import project as project
from ._reference import spread_out as spread_out
from ._reference import wave_sums as wave_sums
from ._reference import waves as waves

def instruction_sets() -> list[str]: ...
def openmp_cores() -> set[int]: ...
def select_instruction_set(name: str) -> None: ...
