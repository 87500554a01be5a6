"""The reference for `ida serve`: the FastAPI script that a competent user would write.

    python -m benchmarks.plain_server PORT

It imports nothing of ida. Its head is not trained, which costs no less time.
"""

import sys
from typing import Any

import torch
import transformers
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

from benchmarks.script import BACKBONE, has_bfloat16


def main(port: int) -> None:
    processor = transformers.AutoImageProcessor.from_pretrained(BACKBONE)
    backbone = transformers.SiglipVisionModel.from_pretrained(BACKBONE).eval()
    head = torch.nn.Linear(backbone.config.hidden_size, 31)
    app = FastAPI()
    bfloat16 = has_bfloat16()

    @app.get("/health")
    def health() -> None:
        pass

    @app.post("/predict")
    def predict(images: list[UploadFile]) -> Any:
        pictures = [Image.open(image.file).convert("RGB") for image in images]
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, bfloat16):
            vectors = backbone(**processor(pictures, return_tensors="pt")).pooler_output
            return {"predictions": head(vectors).argmax(1).tolist()}

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    main(int(sys.argv[1]))
