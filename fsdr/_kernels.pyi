from ._reference import count_below as count_below
from ._reference import gram as gram
from ._reference import index_derivatives as index_derivatives
from ._reference import index_variances as index_variances
from ._reference import instruction_set as instruction_set
from ._reference import inverse_root as inverse_root
from ._reference import level_sums as level_sums
from ._reference import leverages as leverages
from ._reference import linear_values as linear_values
from ._reference import link_terms as link_terms
from ._reference import normal_sums as normal_sums
from ._reference import openmp_threads as openmp_threads
from ._reference import pair_product as pair_product
from ._reference import penalised_step as penalised_step
from ._reference import posterior as posterior
from ._reference import project as project
from ._reference import shrinkage as shrinkage
from ._reference import softmax as softmax
from ._reference import spread_out as spread_out
from ._reference import student as student
from ._reference import wave_sums as wave_sums
from ._reference import waves as waves

def instruction_sets() -> list[str]: ...
def openmp_cores() -> set[int]: ...
def select_instruction_set(name: str) -> None: ...
