"""Continue a text with an exported character model, using ONNX Runtime and NumPy alone.

bptt export model.safetensors --out model.onnx
python examples/run_onnx.py model.onnx "ROMEO:"
"""

import json
import sys

import numpy as np
import onnxruntime

path, prompt = sys.argv[1:]
model = onnxruntime.InferenceSession(path)
vocabulary = json.loads(model.get_modelmeta().custom_metadata_map["vocabulary"])
ids = {token: i for i, token in enumerate(vocabulary)}  # Id 0 is any unknown token.

state = {s.name: np.zeros((s.shape[0], 1, s.shape[2]), np.float32) for s in model.get_inputs()[2:]}
tokens, written = [ids.get("\n", 1), *(ids.get(character, 0) for character in prompt)], prompt
for _ in range(200):
    feed = {"x": np.array([tokens], np.int64), "lengths": np.array([len(tokens)], np.int32)}
    logits, *last = model.run(None, feed | state)
    state = dict(zip(state, last, strict=True))
    tokens = [1 + logits[0, -1, 1:].argmax()]
    written += vocabulary[tokens[0]]
print(written)
