"""The dashboards as the files that Grafana loads."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.generator import device, fleet, pools

FOLDER = Path(__file__).resolve().parents[1] / "dashboards"


def render() -> dict[str, str]:
    encoder = JSONEncoder(sort_keys=True, indent=1)
    builders = {"fleet.json": fleet.build, "device.json": device.build, "pools.json": pools.build}
    return {name: encoder.encode(build()) + "\n" for name, build in builders.items()}
