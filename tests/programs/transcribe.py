"""A program for pywhispercpp: it takes a model and a WAV file, and prints what it hears."""

TRANSCRIBE = """import numpy, sys, wave
from pywhispercpp.model import Model
with wave.open(sys.argv[2]) as file:
    samples = numpy.frombuffer(file.readframes(-1), numpy.int16) / 32768
    times = numpy.arange(0, len(samples), file.getframerate() / 16000)
samples = numpy.interp(times, range(len(samples)), samples).astype(numpy.float32)
print(Model(sys.argv[1], n_threads=2, audio_ctx=512).transcribe(samples)[0].text)"""
