"""DM-ADA: a VAE-GAN whose discriminator also scores mixtures of the two domains.

The halves of f are a mean and a log-variance. A decoder maps f, a class code and noise back to the
input, for source, target and mixed rows. A step has three phases:

- It trains the discriminator (Adam): `discriminator_class`; `_real`, with the mixing ratio as a
  soft label; `_decoded`; `_triplet`.
- It trains the decoder (Adam): `decoder_class`, `decoder_real`.
- It trains E, M and C: `class`, `prior` (the KL divergence), `decoded_class`, `adversarial`.

Notes, and departures from the paper:
- The standardised x stands in for the image, also while fine-tuning. So the pixel-level mixture is
  a mixture of x, and the decoder and the discriminator are small dense networks.
- Each phase draws its own ratio. The released code covers digits only; the paper's Office-31
  settings are unconfirmed.
- On frozen features it is hardly better than source only, probably because alignment reaches f only
  through a decoder that is told the domain.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ida.methods.base import Adam, Batch, Losses, Method, MethodSettings, Phase, Width
from ida.methods.parts import mlp, standardised
from ida.models.network import Network

_NOISE = 16


class DmAdaSettings(MethodSettings):
    prior: NonNegativeFloat = 0.0001
    """The weight of the KL divergence of the features from a standard normal."""
    decoded_class: NonNegativeFloat = 0.1
    """The weight, for the encoder, of the class loss on decoded source rows."""
    adversarial: NonNegativeFloat = 0.1
    """The weight, for the encoder, of passing decoded target and mixed rows as source."""
    gan_rate: PositiveFloat = 5e-4
    """Adam's rate for the decoder and the discriminator."""
    hidden: Width = 64
    """Units in each hidden layer of the decoder and of the discriminator."""


def draw_ratio(device: torch.device) -> Tensor:
    """The source's share: Beta(2, 2), the median of three uniforms, moved out of (0.4, 0.6)."""
    ratio = torch.rand(3, device=device).sort().values[1]
    return torch.where(ratio > 0.5, ratio.clamp_min(0.6), ratio.clamp_max(0.4))


def with_mixture(rows: Tensor, ratio: Tensor) -> Tensor:
    source, target = rows.chunk(2)
    return torch.cat([rows, ratio * source + (1 - ratio) * target])


def prior_divergence(features: Tensor) -> Tensor:
    """KL(N(mu, exp s) || N(0, I)), as a mean over rows; a row is mu and then s."""
    mean, log_variance = features.float().chunk(2, 1)
    return (log_variance.exp() + mean.square() - 1 - log_variance).sum(1).mean() / 2


def mixture_triplet(embeddings: Tensor, ratio: Tensor) -> Tensor:
    """A mixture must lie nearer to its larger part, by the difference of the shares."""
    source, target, mixed = embeddings.float().chunk(3)
    lead = (mixed - source).norm(dim=1) - (mixed - target).norm(dim=1)
    tilt = 2 * ratio - 1
    return (tilt.sign() * lead + tilt.abs()).relu().mean()


def score_loss(scores: Tensor, label: Tensor | float) -> Tensor:
    """The binary cross-entropy against a soft label, where 1 is a real source row."""
    return (F.softplus(scores.float()) - label * scores).mean()


class Critic(nn.Module):
    def __init__(self, width: int, hidden: int, class_count: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(width, hidden), nn.LeakyReLU(0.2))
        self.classes = nn.Linear(hidden, class_count)
        self.embedding = nn.Linear(hidden, hidden)
        self.score = nn.Sequential(nn.LeakyReLU(0.2), nn.Linear(hidden, 1))

    def forward(self, x: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The first block's class logits, all embeddings, and a row of scores for each block."""
        hidden = self.body(x)
        embeddings = self.embedding(hidden)
        return self.classes(hidden[:size]), embeddings, self.score(embeddings).view(-1, size)


class DmAda(Method[DmAdaSettings]):
    name = "dm-ada"
    citation = 'Xu et al., "Adversarial Domain Adaptation with Domain Mixup", AAAI 2020'
    settings_type = DmAdaSettings

    def __init__(self, settings: DmAdaSettings, network: Network) -> None:
        super().__init__(settings, network)
        code = network.feature_dim + network.class_count + 1 + _NOISE
        self.decoder = mlp(code, settings.hidden, network.width)
        self.discriminator = Critic(network.width, settings.hidden, network.class_count)

    def adam(self) -> Sequence[Adam]:
        return (Adam([self.decoder, self.discriminator], self.settings.gan_rate, (0.8, 0.999)),)

    def phases(self, progress: float) -> Sequence[Phase]:
        return (
            Phase(self.discriminate, [self.discriminator]),
            Phase(self.generate, [self.decoder]),
            Phase(self.encode, [self.network]),
        )

    def decode(self, features: Tensor, labels: Tensor, ratio: Tensor) -> Tensor:
        # A target row's code is the slot after the last class.
        slots = torch.arange(self.network.class_count + 1, device=labels.device)
        codes = F.pad(labels, (0, len(labels)), value=len(slots) - 1)[:, None] == slots
        rows = with_mixture(torch.cat([features.float(), codes.float()], 1), ratio)
        noise = torch.randn(len(rows), _NOISE, device=rows.device)
        return self.decoder(torch.cat([rows, noise], 1))

    def judge_decoded(self, features: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The class loss of the decoded source, and the three blocks' scores."""
        decoded = self.decode(features, batch.source_labels, draw_ratio(features.device))
        logits, _, scores = self.discriminator(decoded, batch.size)
        return batch.class_loss(logits), scores

    def discriminate(self, batch: Batch, progress: float) -> Losses:
        ratio = draw_ratio(batch.inputs.device)
        with torch.no_grad():
            x = self.network.encoder(batch.inputs)
            decoded = self.decode(self.network.bottleneck(x), batch.source_labels, ratio)
        rows = torch.cat([with_mixture(standardised(x), ratio), decoded])
        logits, embeddings, scores = self.discriminator(rows, batch.size)
        return {
            "discriminator_class": batch.class_loss(logits),
            "discriminator_real": score_loss(scores[0], 1) + score_loss(scores[2], ratio),
            "discriminator_decoded": 3 * score_loss(scores[3:], 0),
            "discriminator_triplet": mixture_triplet(embeddings[: len(decoded)], ratio),
        }

    def generate(self, batch: Batch, progress: float) -> Losses:
        with torch.no_grad():
            features = self.network(batch.inputs)[0]
        class_loss, scores = self.judge_decoded(features, batch)
        return {"decoder_class": class_loss, "decoder_real": 2 * score_loss(scores[::2], 1)}

    def encode(self, batch: Batch, progress: float) -> Losses:
        features, logits = self.network(batch.inputs)
        class_loss, scores = self.judge_decoded(features, batch)
        # A factor of 2 turns a mean over two blocks into the sum of their means.
        return {
            "class": batch.class_loss(logits),
            "prior": self.settings.prior * 2 * prior_divergence(features),
            "decoded_class": self.settings.decoded_class * class_loss,
            "adversarial": self.settings.adversarial * 2 * score_loss(scores[1:], 1),
        }
