"""What perftest gives on a provider that does nothing, which no real one can better."""

import tempfile

from .cases import POSTING_APIS, Case, measure
from .programs import Fabric, perftest_command, perftest_figure, run_both


def on_nothing(fabric: Fabric, program: str, *options: str) -> float:
    """bench/floor.cpp says what is left of a message."""
    library = fabric.programs / "libfloor.so"
    if not library.exists():
        raise RuntimeError(f"{library} is missing: run scripts/build --tests")
    with tempfile.NamedTemporaryFile() as wire:
        client, server = (fabric.environment(end) for end in (0, 1))
        for end in (client, server):
            # LD_PRELOAD cannot spell a path with a space, so the loader searches for the name.
            end["LD_PRELOAD"] = f"{library.name} {end['LD_PRELOAD']}"
            searched = [str(library.parent), end.get("LD_LIBRARY_PATH")]
            end["LD_LIBRARY_PATH"] = ":".join(filter(None, searched))
            if program.endswith("_lat"):
                end["UHCA_FLOOR_WIRE"] = wire.name
        printed = run_both(perftest_command(program, 8, *options), client, server)
    if program == "ib_send_bw":
        # The two ends do not wait for each other here, and the slower would set the pace.
        return min(perftest_figure(program, text) for text in printed)
    return perftest_figure(program, printed.client)


def against_ucx(fabric: Fabric) -> list[Case]:
    return [
        Case(
            f"floor: {program} 8 B, {api}",
            measure(on_nothing, fabric, program, *options),
            f"{test} 8 B",
            measure(fabric.ucx, test, 8),
            "_lat" in test,
            None,
        )
        for program, test in [
            ("ib_write_lat", "ucp_put_lat"),
            ("ib_send_lat", "tag_lat"),
            ("ib_write_bw", "ucp_put_bw"),
            ("ib_send_bw", "tag_bw"),
        ]
        for api, options in POSTING_APIS.items()
    ]
