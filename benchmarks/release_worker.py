"""Times `transcribe_many` calls. release.py runs it under both installs, so it uses only the API of 0.3.2.

Its arguments are the model and the thread count. For each JSON line of paths and options on stdin, it prints a JSON
line of the elapsed seconds and the texts.
"""

import json
import sys
import time

import audiopy

if __name__ == "__main__":
    model = audiopy.load(sys.argv[1], threads=int(sys.argv[2]))
    for paths, options in map(json.loads, sys.stdin):
        start = time.perf_counter()
        transcripts = model.transcribe_many(paths, **options)
        print(json.dumps([time.perf_counter() - start, [transcript.text for transcript in transcripts]]), flush=True)
