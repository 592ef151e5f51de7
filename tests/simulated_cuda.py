"""CUDA's streams and caching allocator, simulated so that their ordering can be tested on a CPU.

The rules are those of "CUDA streams" in PyTorch's notes on CUDA semantics. Work runs in order
within a stream, and in any order between streams unless one waits for an event of another. A freed
tensor's memory may go to the next tensor on its own stream at once, unless `record_stream` has
named another stream: then that stream must first finish the work that was queued at the time.
"""

import collections
import contextlib
import weakref

import torch


class Stream:
    """Runs nothing until it is made to, so it is always as late as the rules allow."""

    def __init__(self, device=None):
        self._queued, self.finished = collections.deque(), 0

    def enqueue(self, work):
        self._queued.append(work)

    def run_until(self, count):
        while self.finished < count:
            self._queued.popleft()()
            self.finished += 1

    def record_event(self):
        return self, self.finished + len(self._queued)

    def wait_event(self, event):
        self.enqueue(lambda: event[0].run_until(event[1]))

    def synchronize(self):
        self.run_until(self.record_event()[1])


class DeviceTensor(torch.Tensor):
    is_cuda = True

    def record_stream(self, stream):
        self.readers.append(stream)


class Gpu:
    def __init__(self, monkeypatch):
        self.default_stream = self.current_stream = Stream()
        self.copy_streams, self.reused_blocks = set(), 0
        self._free = []
        for name, replacement in {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "set_device": lambda device: None,
            "Stream": Stream,
            "stream": self._on_stream,
            "current_stream": lambda device: self.current_stream,
        }.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: _Pinned(self, tensor))
        # The backend sets these.
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "")
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)

    @contextlib.contextmanager
    def _on_stream(self, stream):
        before, self.current_stream = self.current_stream, stream
        yield
        self.current_stream = before

    def copy_from_host(self, source):
        stream, readers = self.current_stream, []
        block = self._allocate(source, stream)
        stream.enqueue(lambda: block.copy_(source))
        self.copy_streams.add(stream)
        tensor = block.as_subclass(DeviceTensor)
        tensor.block, tensor.readers = block, readers

        def free():
            self._free.append((block, stream, [reader.record_event() for reader in readers]))

        weakref.finalize(tensor, free)
        return tensor

    def _allocate(self, like, stream):
        for index, (block, owner, events) in enumerate(self._free):
            is_unused = all(reader.finished >= count for reader, count in events)
            if is_unused and (owner, block.shape, block.dtype) == (stream, like.shape, like.dtype):
                self.reused_blocks += 1
                return self._free.pop(index)[0]
        return torch.zeros_like(like)

    def read_later(self, tensor, results):
        """Queues a kernel on the current stream that appends the tensor's values to `results`."""
        block = tensor.block
        self.current_stream.enqueue(lambda: results.append(block.numpy().copy()))


class _Pinned:
    def __init__(self, gpu, tensor):
        self._gpu, self._tensor = gpu, tensor

    def to(self, device, non_blocking=False):
        assert device.type == "cuda" and non_blocking
        return self._gpu.copy_from_host(self._tensor)
