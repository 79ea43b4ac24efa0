"""Build the kernels with OpenMP, or else serial, or else leave fsdr to its NumPy backend."""

import os
import sys
from contextlib import suppress
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

# Never -march=native or -ffast-math: the vector code is chosen at import, and fast maths would
# switch off subnormal numbers in the host process.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"]
# Each is (compile flags, link flags): GCC and LLVM, then Apple's Clang with a separate libomp.
OPENMP = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]


def announce(message):
    """Warn in the build log, and on the terminal, since pip hides the log of a good build."""
    print(f"WARNING: fsdr {message}", file=sys.stderr)
    with suppress(OSError), open("CONOUT$" if os.name == "nt" else "/dev/tty", "w") as terminal:
        print(f"\nWARNING: fsdr {message}", file=terminal)


class BuildKernels(build_ext):
    def build_extension(self, extension):
        self.force = True  # an earlier build may have had other flags
        for compile_flags, link_flags in [*OPENMP, ([], [])]:
            extension.extra_compile_args = FLAGS + compile_flags
            extension.extra_link_args = link_flags
            try:
                super().build_extension(extension)
            except (BaseError, CCompilerError) as error:
                failure = error
                continue
            if not compile_flags:
                announce("found no OpenMP, so the exact pair sum will run on one thread.")
            return
        announce("could not compile its kernels, and will use its slower NumPy backend.")
        raise failure  # setuptools carries on, because the extension is optional


kernels = Extension(
    "fsdr._kernels",
    ["fsdr/_kernels.pyx", *sorted(glob("fsdr/_simd/*.c"))],
    depends=sorted(glob("fsdr/_simd/*.h")),
    include_dirs=["fsdr"],
)
(kernels,) = cythonize([kernels], build_dir="build")
kernels.optional = True
setup(ext_modules=[kernels], cmdclass={"build_ext": BuildKernels})
