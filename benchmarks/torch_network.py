"""The paper's network in PyTorch, written from Eq. 1 to 3 in the usual way."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CORE_BATCH = 16


def set_up_compiler(freezing: bool) -> None:
    """For this thread alone. Freezing packs the weights once, for inference."""
    from torch._inductor import config as inductor  # Its memory is not for the eager rows.

    torch._dynamo.config.recompile_limit = 64
    inductor.freezing = freezing


def inference_threads(count: int, cores_each: int, compiled: bool) -> ThreadPoolExecutor:
    """Threads that each run batches of their own."""

    def start() -> None:
        torch.set_num_threads(cores_each)
        if compiled:
            set_up_compiler(freezing=True)

    start()
    return ThreadPoolExecutor(count, initializer=start)


def _layer(inputs: int, width: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width))


class GateStack(nn.Module):
    """Stack-3, with the shortcut around its first two layers."""

    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.first = _layer(inputs, width, stride)
        self.second, self.third = _layer(width, width), _layer(width, width)
        self.stride, self.extra = stride, width - inputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        if self.extra or self.stride > 1:
            x = functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.extra))
        return self.third((y + x).relu_())


class Path(nn.Module):
    """The four gates' stacks on one array."""

    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.stacks = nn.ModuleList(GateStack(inputs, width, stride) for _ in range(4))

    def forward(self, x: Tensor) -> list[Tensor]:
        return [stack(x) for stack in self.stacks]


def _lstm(terms: list[Tensor], hidden: list[Tensor] | None, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, o, g = terms if hidden is None else (x + h for x, h in zip(terms, hidden, strict=True))
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


class Network(nn.Module):
    """It leaves out the convolutions that fbjax leaves out."""

    def __init__(self, modules: Sequence[tuple[int, int]], iterations: int):
        super().__init__()
        self.iterations = iterations
        self.stem = _layer(3, 16)
        inputs = [16, *(width for width, _ in modules)]
        self.inputs = nn.ModuleList(Path(i, *m) for i, m in zip(inputs, modules, strict=False))
        self.hiddens = nn.ModuleList(Path(width, width, 1) for width, _ in modules)
        self.dense = nn.Linear(inputs[-1], 100)
        self.lstm: Callable = _lstm

    def compile_parts(self) -> None:
        """Compiles each repeated part once, since the unrolled whole takes far longer.

        For inference the weights are frozen, which folds batch norm into them.
        """
        set_up_compiler(freezing=not self.training)
        for part in self.modules():
            if isinstance(part, GateStack if self.training else Path):
                part.compile(dynamic=False)
        self.lstm = torch.compile(_lstm, dynamic=False)

    def forward(self, images: Tensor) -> Tensor:
        stem, logits = self.stem(images).relu_(), []
        first_terms = self.inputs[0](stem)
        states: list[Any] = [None] * len(self.inputs)
        for t in range(self.iterations):
            x = stem
            for d, (read_input, read_hidden) in enumerate(
                zip(self.inputs, self.hiddens, strict=True)
            ):
                terms = read_input(x) if d else first_terms
                h, c = states[d] or (torch.zeros_like(terms[0]), torch.zeros_like(terms[0]))
                states[d] = self.lstm(terms, read_hidden(h) if t else None, c)
                x = states[d][0]
            logits.append(self.dense(x.relu().mean((2, 3))))
        return torch.stack(logits)


def workload(task: str, batch: int, variant: str, **options: Any) -> Callable[[], object]:
    """One training step or one prediction, which returns when the device has finished."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if "channels-last" in variant else torch.contiguous_format
    network = Network(**options).to(device, memory_format=layout).train(task == "train")  # type: ignore[call-overload]
    if "compiled" in variant:
        network.compile_parts()
    images = torch.randn(batch, 3, 32, 32, device=device).contiguous(memory_format=layout)
    labels = torch.randint(100, (batch,), device=device)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=1e-4, nesterov=True)

    def train() -> float:
        optimizer.zero_grad()
        loss = torch.stack([functional.cross_entropy(x, labels) for x in network(images)]).sum()
        loss.backward()
        optimizer.step()
        return loss.item()

    @torch.no_grad()
    def predict(images: Tensor = images) -> Tensor:
        return network(images).softmax(-1).cpu()

    if "for each core" not in variant:
        return train if task == "train" else predict
    pool = inference_threads(torch.get_num_threads(), 1, "compiled" in variant)
    parts = images.split(_CORE_BATCH)
    pool.submit(predict, parts[0]).result()  # Compiles once, and not in every thread.
    return lambda: torch.cat(list(pool.map(predict, parts)), 1)


def device_peak_bytes() -> int:
    """The most memory that a GPU has held, or 0 on a CPU."""
    return torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
