"""Taking turns at measuring, and the lines of the table."""
import statistics
import time

HEADING = ("| Work | rrun | Peer | Ratio | Target | Met |\n"
           "|---|---|---|---|---|---|")
UNITS = {"s": 1, "ms": 1e-3, "MiB": 2 ** 20, "": 1}


class Figure:
    def __init__(self, values, unit=None):
        self.values, self.median = values, statistics.median(values)
        self.unit = unit if unit is not None else "s" if self.median >= 1 else "ms"

    def __str__(self):
        median, least, most = (f"{float(f'{value / UNITS[self.unit]:.3g}'):g}" for value in
                               (self.median, min(self.values), max(self.values)))
        spread = f" ({least}-{most}, n={len(self.values)})" if len(self.values) > 1 else ""
        return f"{median} {self.unit}".strip() + spread


def timed(action, *arguments, **options):
    """Makes a contender: a function that does the work once, and gives its seconds."""
    def contender():
        start = time.perf_counter()
        action(*arguments, **options)
        return time.perf_counter() - start
    return contender


def take_turns(rounds, *contenders, warm_up=True):
    """Gives each contender's Figure. The order rotates, so that drift hits all alike."""
    times = [[] for _ in contenders]
    for number in range(rounds + warm_up):
        for place in range(len(contenders)):
            index = (place + number) % len(contenders)
            times[index].append(contenders[index]())
    return [Figure(each[warm_up:]) for each in times]


def line(work, ours, peer="", ratio="", target="", met=None):
    verdict = "" if met is None else "yes" if met else "NO"
    return f"| {work} | {ours} | {peer} | {ratio} | {target} | {verdict} |"


def beside(work, ours, peer_name, peer, most=None):
    """A line whose target, if any, is a ratio of at most `most`."""
    ratio = ours.median / peer.median
    return line(work, ours, f"{peer_name}: {peer}", f"{ratio:.2f}", f"≤ {most}" if most else "",
                ratio <= most if most else None)
