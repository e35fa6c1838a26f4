"""A network camera on loopback, which can be made to misbehave. The tests use it too."""

import socketserver
import threading
import time
from contextlib import suppress


class Camera(socketserver.ThreadingTCPServer):
    """Sends its JPEGs in a loop. Set `mode` to "stall", "freeze", "close", "halves" (every third is cut) or "run".
    With "stream", the frames are pieces of a video, and are sent as they are.

    Like a real camera, it skips the frames that a client was too slow to take; `skipped` counts them, and `sent` the
    others.
    """

    daemon_threads = True

    def __init__(self, frames: list[bytes], fps: float = 30) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.frames, self.fps, self.mode, self.skipped, self.connections = frames, fps, "run", 0, 0
        self.sent = 0
        self.address, self.zero = f"http://127.0.0.1:{self.server_address[1]}/video", time.monotonic()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.mode = "close"
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        camera = self.server
        camera.connections += 1
        with suppress(OSError):
            while self.rfile.readline().strip():
                pass
            if camera.mode == "stream":
                return self._stream()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            number = int((time.monotonic() - camera.zero) * camera.fps)
            while camera.mode != "close":
                data = camera.frames[0 if camera.mode == "freeze" else number % len(camera.frames)]
                data = data[: len(data) // 2] if camera.mode == "halves" and number % 3 == 0 else data
                if camera.mode != "stall":
                    self.wfile.write(
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(data), data)
                    )
                    camera.sent += 1
                late = max(0, int((time.monotonic() - camera.zero) * camera.fps) - number - 4)  # a webcam has 4 buffers
                camera.skipped += late
                number += 1 + late
                time.sleep(max(0, camera.zero + number / camera.fps - time.monotonic()))

    def _stream(self) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: video/mp2t\r\n\r\n")
        for piece in self.server.frames:
            self.wfile.write(piece)
            time.sleep(1 / self.server.fps)
