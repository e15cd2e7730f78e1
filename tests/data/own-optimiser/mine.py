import torch


def signs(size):
    inputs = torch.randn(40, size, generator=torch.Generator().manual_seed(0))
    return inputs, inputs[:, 0] > 0


class Filtered(torch.optim.Adam):
    def __init__(self, parameters, learning_rate, weight_decay):
        super().__init__(parameters, learning_rate)
        self.slow = {}

    def step(self):
        for x in self.param_groups[0]["params"]:
            self.slow[x] = 0.9 * self.slow.get(x, x.grad) + 0.1 * x.grad
            x.grad += self.slow[x]
        super().step()
