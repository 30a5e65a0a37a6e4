"""Embeds a folder of images into Parquet with Ray Data, and reports those that are unreadable.

    python examples/embed_images.py hf:timm/resnet18.a1_in1k photos embeddings --set classes=0

The model is any source that carries its preprocessing, and its first output is the embedding.
On a cluster, every machine must see the model and both folders at the same paths.
"""

import argparse
import sys
from pathlib import Path

import ray

import netkiln
from netkiln.ray import Predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("output", type=Path, help="a new folder, for the Parquet files")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--batch", type=int, default=32)
    given = parser.parse_args()

    files = sorted(given.images.resolve().rglob("*"))
    paths = [str(file) for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png")]
    if not paths:
        parser.error(f"{given.images} has no JPEG or PNG file")
    if given.output.exists():
        parser.error(f"{given.output} exists already")
    model = str(Path(given.model).resolve()) if Path(given.model).exists() else given.model
    settings = dict(setting.partition("=")[::2] for setting in given.set)
    # A bad model is reported here, once, and a download is not repeated by every worker.
    embedding = netkiln.load(model, settings=settings).outputs[0].name

    results = (
        ray.data.from_items(
            [{"path": path} for path in paths], override_num_blocks=-(-len(paths) // given.batch)
        )
        .map_batches(
            Predictor,
            fn_constructor_args=[model],
            fn_constructor_kwargs={"images": "path", "settings": settings},
            batch_size=given.batch,
            num_cpus=given.cpus,
            compute=ray.data.ActorPoolStrategy(size=given.workers),
        )
        .materialize()
    )
    unreadable = results.filter(lambda row: row["error"] != "").select_columns(["error"]).take_all()
    good = results.filter(lambda row: row["error"] == "").select_columns(["path", embedding])
    good.rename_columns({embedding: "embedding"}).write_parquet(str(given.output.resolve()))
    for row in unreadable:
        print(f"skipped {row['error']}", file=sys.stderr)
    print(f"Embedded {len(paths) - len(unreadable)} of {len(paths)} images into {given.output}")


if __name__ == "__main__":
    main()
