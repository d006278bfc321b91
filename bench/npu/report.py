"""One workload's counts and modelled time, as text."""

from bench.npu.count import Chip, Counts
from bench.npu.workloads import Model, Op


def describe(work: Op | Model, chip: Chip, counts: Counts, functions: int = 16) -> str:
    tiles, ticks = work.tiles(), counts["ticks"]
    packets, loads = counts.packets, counts.vtcm_scalar_loads
    kinds = ", ".join(f"{n / tiles:.1f} {kind}" for kind, n in counts.group("kind").items())
    lines = [
        f"{work} on {chip.machine}, {counts.chip['workers']} vector units: {tiles:,.0f} tiles",
        "",
        "Counted",
        f"  packets         {packets:,.0f}; for a tile {packets / tiles:.1f}: {kinds}",
        f"  stalls          {counts['stalls']:,.0f}, {counts['stalls'] / packets:.1%} of packets",
        f"  scalar loads    {loads:,.0f} from VTCM, {loads / packets:.2%} of the packets",
        f"  DMA             {counts['descriptors']:,.0f} descriptors, "
        f"{counts['dma_bytes'] / 1e6:.2f} MB; with source bypass "
        f"{counts['bypassing_descriptors']:,.0f}, {counts['bypassing_bytes'] / 1e6:.2f} MB; "
        f"out of VTCM {counts['outward_descriptors']:,.0f}, {counts['outward_bytes'] / 1e6:.2f} MB",
        f"  HMX             {counts['half_products']:,.0f} F16 and "
        f"{counts['byte_products']:,.0f} int8 products, "
        f"{counts['wide_products']:,.0f} wide ones, {counts['drains']:,.0f} drains, "
        f"{counts['matrix_locks']:,.0f} locks",
        f"  control         {counts['calls']:,.0f} calls, {counts['commands']:,.0f} commands, "
        f"{counts['barriers']:,.0f} barriers, {counts['system_calls']:,.0f} system calls",
        "",
        "Modelled",
        f"  time            {counts.seconds * 1e6:,.1f} us with the calls"
        + (f", {work.tokens / counts.seconds:,.1f} tokens/s" if isinstance(work, Model) else "")
        + f"; {counts.roof_seconds(work.streamed_bytes()) / counts.seconds:.1%} of the DMA roof",
        f"  of that         {counts.overhead_seconds * 1e6:,.1f} us for calls, flushes, the host",
        f"  busy            issue slots {counts['issue_ticks'] / ticks:.0%}, "
        f"DMA {counts['dma_ticks'] / ticks:.0%}, HMX {counts['matrix_ticks'] / ticks:.0%}",
        f"  cache           {counts['missed_bytes'] / 1e6:.2f} MB missed, "
        f"{counts['prefetched_bytes'] / 1e6:.2f} MB prefetched",
        "",
        "   Packets  A tile  VTCM loads  Of time  Function",
    ]
    all_ticks = sum(counts.group("ticks").values())
    for name, its in list(counts.group("packets").items())[:functions]:
        lines.append(
            f"{its:10,.0f} {its / tiles:7.2f} {counts[f'loads/{name}']:11,.0f} "
            f"{counts[f'ticks/{name}'] / all_ticks:8.1%}  {name[:110]}"
        )
    return "\n".join(lines)
