"""Takes Daytona's own SDK through the routes of the fake that the daemon uses."""

import sys

from daytona import Daytona

path = sys.argv[1]
daytona = Daytona().v2
image = daytona.images.pull("debian:13")
sandbox = daytona.create(image.id, name="from-the-sdk", persistent=True)
sandbox.fs.write_text(path, "uploaded")
process = sandbox.process.start(argv=["sh", "-c", f'cat {path}; echo " $WORD"'], env={"WORD": "é"})
frames = [event.frame.data for event in process.stream_logs() if hasattr(event, "frame")]
print("".join(frames), end="")
sandbox.stop()
sandbox.start()
daytona.get(sandbox.id).delete()
