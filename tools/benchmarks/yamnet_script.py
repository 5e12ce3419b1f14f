"""What people would run instead of `edgecil serve`: the stock YAMNet file on a microphone, every 0.48 s."""

import sys

import numpy as np
import sounddevice
from ai_edge_litert.interpreter import Interpreter

model = Interpreter(sys.argv[1], num_threads=1)
model.allocate_tensors()
waveform, scores = model.get_input_details()[0]["index"], model.get_output_details()[0]["index"]
window = np.zeros(15_600, np.float32)
with sounddevice.InputStream(16_000, 7_680, "pulse", 1, "float32") as microphone:
    while True:
        window = np.concatenate((window[7_680:], microphone.read(7_680)[0][:, 0]))
        model.set_tensor(waveform, window)
        model.invoke()
        if (found := model.get_tensor(scores)[0]).max() > 0.9:
            print(found.argmax(), flush=True)
