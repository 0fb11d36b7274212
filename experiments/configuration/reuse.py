"""Finds the image encoder of an earlier run or of a pretraining, for `encoder=reused`."""

from typing import Any

from visenc.errors import VisencError, suggest
from visenc.experiments.runs.config import RunConfig
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.pretraining import PretrainingFolder, checkpoint_name
from visenc.settings import Settings, parse

_REUSED = "visenc.encoders.Reused"


class _Request(Settings):
    run: str
    sensor: str | None = None
    frozen: bool = True
    trust: bool = False
    normalize_frames: bool = False  # a preset may set it, but trained weights expect the frames as they were


def resolve_reuse(config: RunConfig, import_paths: list[str]) -> RunConfig:
    """Copy into `config` all that rebuilding the encoder takes, so that only its weights stay behind.

    The folders that a trusted run's own code lies in are added to `import_paths`.
    """
    options = dict(config.encoder)
    if options.pop("_target_", None) != _REUSED or "found" in options:
        return config
    request = parse(_Request, options, "encoder")
    found = _find(request, import_paths)
    encoder = {"_target_": _REUSED, "run": request.run, "frozen": request.frozen, "found": found}
    return config.model_copy(update={"encoder": encoder})


def _pretrained(folder: PretrainingFolder) -> dict[str, Any]:
    if (outcome := folder.outcome()) is None:
        raise VisencError(
            f"encoder.run: {folder.path} is not finished. Repeat the command that pretrained it."
        )
    return {
        "encoder": outcome.encoder,
        "shape": list(outcome.camera.shape),
        "width": outcome.width,
        "origin": outcome.origin,
        "file": checkpoint_name(outcome.updates),
        "prefix": "encoder/",
    }


def _find(request: _Request, import_paths: list[str]) -> dict[str, Any]:
    from visenc.experiments.inference.trained import find_code, refuse_foreign_code

    folder = RunFolder(request.run)
    if (pretraining := PretrainingFolder(request.run)).record_file.exists():
        found = _pretrained(pretraining)
        if not request.trust:
            refuse_foreign_code(found["encoder"], folder.path, "add encoder.trust=true")
        return found
    earlier, result, checkpoints = folder.config(), folder.result(), folder.checkpoint_files()
    if own := ", ".join(str(each.path) for each in folder.behavior_folders()):
        raise VisencError(f"encoder.run: {folder.path} trained several behaviours. Name one's folder: {own}")
    if result is None or result["status"] != "finished" or not checkpoints:
        raise VisencError(f"encoder.run: {folder.path} is not a finished run with a checkpoint.")
    if request.trust:
        import_paths += [path for path in find_code(folder) if path not in import_paths]
    else:
        refuse_foreign_code(earlier.encoder, folder.path, "add encoder.trust=true")
    cameras = {sensor["name"]: i for i, sensor in enumerate(result["sensors"]) if sensor["kind"] == "image"}
    if not cameras:
        raise VisencError(f"encoder.run: {folder.path} read no image, so it has no image encoder.")
    name = next(iter(cameras)) if request.sensor is None and len(cameras) == 1 else request.sensor
    if name not in cameras:
        raise VisencError(
            f"encoder.sensor must name a camera of {folder.path}. {suggest(name or '', cameras)}"
        )
    return {
        "encoder": earlier.encoder,
        "shape": result["sensors"][cameras[name]]["shape"],
        "width": earlier.network.hidden_units,
        "steps": result["steps"],
        "file": checkpoints[-1].relative_to(folder.path).as_posix(),
        "prefix": f"policy/fusion.sensors.{cameras[name]}.encoder.",
    }
