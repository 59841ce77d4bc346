"""Imports seeded mutations of Java files. Run as `python java_fuzzing.py COUNT FILE...`.

It fails at the first that raises an error that is not ours, takes too long or needs too much memory.
"""

import random
import re
import resource
import signal
import sys
import warnings
from pathlib import Path

from samediff import SameDiffError
from samediff.interop import import_java

CPU_SECONDS, EXTRA_BYTES = 20, 2**30
WORDS = [0, 1, 2, 2**7, 2**15, 2**24, 2**30, 2**31 - 1, 2**31, 2**32 - 1]


def mutated(data, seed):
    generator, data = random.Random(seed), bytearray(data)
    if generator.random() < 0.1:
        return bytes(data[: generator.randrange(len(data))])
    for _ in range(generator.choice([1, 1, 2, 8])):
        place = generator.randrange(len(data) // 4) * 4
        if generator.random() < 0.5:
            data[place + generator.randrange(4)] ^= 1 << generator.randrange(8)
        else:
            data[place : place + 4] = generator.choice(WORDS).to_bytes(4, generator.choice(["little", "big"]))
    return bytes(data)


def cap_memory():
    """Allow what is mapped now, which includes the stacks of JAX's threads, and a little more."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + EXTRA_BYTES, mapped + EXTRA_BYTES))


def main(count, *paths):
    warnings.simplefilter("ignore")
    files, refused = [Path(path).read_bytes() for path in paths], 0
    for data in files:
        import_java(data)
    cap_memory()
    for seed in range(int(count)):
        print(seed, flush=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # which ends the process
        try:
            import_java(mutated(files[seed % len(files)], seed))
        except SameDiffError as error:
            if re.search("memory|allocat", str(error), re.IGNORECASE):
                raise
            refused += 1
    print(f"refused {refused}")


if __name__ == "__main__":
    main(*sys.argv[1:])
