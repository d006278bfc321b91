"""Write a Whisper model's mel filters where its converter looks: mel_filters.py MODEL FOLDER."""

import sys
from pathlib import Path

import numpy as np
from transformers import WhisperFeatureExtractor

model, folder = sys.argv[1:]
filters = WhisperFeatureExtractor.from_pretrained(model).mel_filters.T.astype(np.float32)
assets = Path(folder, "whisper", "assets")
assets.mkdir(parents=True)
np.savez(assets / "mel_filters.npz", **{f"mel_{len(filters)}": filters})
