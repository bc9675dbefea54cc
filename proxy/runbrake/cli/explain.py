"""`runbrake explain` prints what a set of labels ends up with, and where each setting came from."""

from argparse import Namespace

from multidict import CIMultiDict

from runbrake.cli.terminal import print_message, print_table
from runbrake.config.load import BUILT_IN, load
from runbrake.config.origins import Origins, Setting


def run(arguments: Namespace) -> int:
    loaded = load(arguments.config or BUILT_IN, team=arguments.team_config)
    labels = dict(arguments.label)
    headers = CIMultiDict(arguments.header)
    policy = loaded.config.policy_for(labels, headers)
    if not policy:
        print_message("no policy matches these labels and headers, so each such request is refused")
        return 1
    for title, settings in Origins(loaded, policy, labels, headers).sections().items():
        if settings:
            print(f"{title}:")
            print_table(list(map(_row, settings)), right=())
    return 0


def _row(setting: Setting) -> list[str]:
    place = f"{setting.place.file}:{setting.place.line}" if setting.place else ""
    remark = f"({setting.remark})" if setting.remark else ""
    source = " at ".join(filter(None, (setting.origin, place)))
    return ["", setting.name, setting.value, f"{source} {remark}"]
