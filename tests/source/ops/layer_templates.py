"""A use of each modelled layer and loss. See `programs` for the notation."""

from tests.source.ops.tensor_templates import each

_INPUTS = {
    "1d": "{floats(*pick((B,), (B,), (B,), (), (B, 2)), near(C), W)}",
    "2d": "{floats(*pick((B,), (B,), (B,), (), (B, 2)), near(C), H, W)}",
    "3d": "{floats(B, near(C), T, H, W)}",
}
_SEQUENCES = "{floats(*pick((B, T), (B, T), (B, T), (T,), (B, T, 2)), near(C))}"
_WINDOW = "{pick(1, 2, 3, 4)}, {pick(1, 2, 3)}, {pick(0, 0, 1)}"
_REDUCTION = "reduction={pick('mean', 'sum', 'none')!r}"
_PAIR = "{floats(*pick((B, 1), (B,), (B, K)))}.sigmoid(), {floats(*pick((B, 1), (B,), (B, K)))}"
_DISTRIBUTIONS = [
    *each("@(p, 1.0)", "Normal LogNormal Laplace Cauchy Gumbel Uniform Beta Gamma StudentT"),
    *each("@(p)", "Bernoulli Geometric Exponential HalfNormal Dirichlet Categorical"),
    *each("@(logits=p)", "OneHotCategorical OneHotCategoricalStraightThrough"),
    "MultivariateNormal(p, torch.eye({K}))",
    "Independent(D.Normal(p, p), 1)",
]
_USES = ["d.sample(({C},))", "d.log_prob(d.sample())", "d.entropy()"]
_STATE = "torch.zeros({near(2 + 2 * flag)}, {near(B)}, {near(K)})"


def spatial(template, words):
    """The template for one, two and three dimensions, with `#` for that and `t` as the input."""
    return [
        f"t = {made}; {use.replace('#', count)}"
        for use in each(template, words)
        for count, made in _INPUTS.items()
    ]


LAYERS = [
    *each("nn.@()(torch.rand({B}, {C}, {T}))", "RReLU FeatureAlphaDropout"),
    "nn.modules.batchnorm._BatchNorm({C}).weight",
    "nn.modules.conv._ConvNd({C},4,(3,),(1,),(0,),(1,),{flag},(0,),1,True,'zeros').weight",
    "F.conv2d(torch.rand(4, 5, 5), torch.rand({near(4)}, 2, 3, 3), None, 1, {-near(0)}, 1, 2)",
    "nn.ConvTranspose1d(2, 2, 3, {pick(1, 2)}, 0, {pick(0, 1)})(torch.rand(2, {T}))",
    *(
        f"p = torch.rand({{B}}, {{K}}) + 0.1; w = torch.rand({{near(K)}}); d = D.{made}; "
        "d.log_prob(d.sample((2,)))"
        for made in [
            "HalfCauchy(p)",
            "Binomial(3,w)",
            "NegativeBinomial(p,w)",
            "Weibull(p,w)",
            "Chi2(p)",
            "Pareto(p,w)",
            "Kumaraswamy(p,w)",
            "RelaxedBernoulli(w[0],w)",
            "RelaxedOneHotCategorical(w[0],p)",
            "LowRankMultivariateNormal(p,w[:,None],p)",
            "MixtureSameFamily(D.Categorical(p),D.Normal(p,w))",
            "TransformedDistribution(D.Normal(p,w),D.TanhTransform())",
            "Normal(w,1).expand(p.shape)",
        ]
    ),
    "D.utils.broadcast_all(f, 1.0, g)",
    "nn.GaussianNLLLoss(reduction='none')(f, g, torch.ones({shape}))",
    *each("F.@(f, g, g, reduction='none')", "margin_ranking_loss triplet_margin_loss"),
    *each("F.@(f, g, reduction='none')", "soft_margin_loss multilabel_soft_margin_loss"),
    "nn.Transformer.generate_square_subsequent_mask({K})",
    "F.one_hot(torch.tensor([{K}, 1]))",
    "rnn.pad_packed_sequence(rnn.pack_sequence([torch.rand(3, {K}), torch.rand(2, {near(K)})]))",
    *each(
        "nn.@()(x)",
        """ReLU Sigmoid Tanh ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish Hardswish Hardsigmoid
        Hardtanh Softplus Softsign Softshrink Tanhshrink LogSigmoid Identity Flatten PReLU GLU""",
    ),
    *each("nn.@(f)", "Hardshrink() Softmin({dim}) Softmax2d() LocalResponseNorm(2)"),
    *each(
        "t = {floats(B, 2 * C, 2 * H, near(2 * W))}; @",
        """nn.ChannelShuffle(2)(t) F.instance_norm(t)
        nn.CircularPad2d(1)(t) nn.LazyConv2d({K},3)(t) F.pixel_unshuffle(t,2)
        F.group_norm(t,{near(2)}) F.affine_grid(torch.rand({B},2,3),t.shape)
        F.pad(t,(0,{pick(1,1,20,-20)},0,0),mode='reflect')""",
    ),
    *each("nn.LazyConv@d({K}, 1)", "1 3"),
    *each("nn.CircularPad@d(1)(torch.rand(2, 2, *[3] * @))", "1 3"),
    *spatial("p, i = F.max_pool#(t, 2, return_indices=True); nn.MaxUnpool#(2)(p, i)", "-"),
    *spatial("p, i = F.max_pool#(t, 2, return_indices=True); F.max_unpool#(p, i, 2)", "-"),
    "nn.Fold(({H}, {W}), 2)(torch.rand({B}, {near(4 * C)}, {near((H - 1) * (W - 1))}))",
    "c = nn.Conv1d({C}, {K}, 2, [2]); c._conv_forward(torch.rand(2, {C}, 9), c.weight[1:], None)",
    "F.conv1d(torch.rand(2, {C}, 9), torch.rand({K}, {C}, 2), torch.rand({near(K)}))",
    "q, k = torch.rand({T}, {B}, 4), torch.rand({K}, {near(B)}, 4); "
    "nn.MultiheadAttention(4, {near(2)})(q, k, k, attn_mask=torch.rand({T}, {near(K)}))",
    "q, k = torch.rand({B}, 2, {T}, 4), torch.rand({near(B)}, 1, {K}, 4); "
    "F.scaled_dot_product_attention(q, k, k, torch.rand({T}, {near(K)}))",
    *(
        f"p = {{floats(B, K)}}.sigmoid(); d = D.{made}; {use}"
        for made, use in zip(_DISTRIBUTIONS * 3, _USES * len(_DISTRIBUTIONS), strict=False)
    ),
    "D.Poisson({floats(B, K)}.sigmoid()).sample()",
    "d = D.Normal({floats(B, K)}, 1.0); D.kl_divergence(d, D.Normal(0, torch.ones({near(K)})))",
    *each(
        "d = D.Normal({floats(B, K)}, torch.ones({K})); d.@", "mean stddev batch_shape rsample()"
    ),
    *each("F.@(f, inplace=True)", "relu leaky_relu silu dropout"),
    *each("nn.@(0.3).train({flag})(f)", "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout"),
    *each("nn.@({dim})(f)", "Softmax LogSoftmax"),
    *each("F.@(f, dim={dim})", "normalize gumbel_softmax"),
    *spatial(f"nn.@#({{C}}, {{K}}, {_WINDOW}, dilation={{pick(1, 2)}})(t)", "Conv ConvTranspose"),
    *spatial("nn.@#({C}, {2 * C}, 3, padding={pick('same', 'valid')!r}, groups={C})(t)", "Conv"),
    *spatial(f"nn.@#({_WINDOW}, ceil_mode={{flag}})(t)", "MaxPool AvgPool"),
    *spatial("F.@#(t, {K})", "max_pool avg_pool adaptive_max_pool adaptive_avg_pool"),
    *spatial(
        "nn.@#({B})(t)", "AdaptiveMaxPool AdaptiveAvgPool ZeroPad ReflectionPad ReplicationPad"
    ),
    *spatial("nn.@#({B}, 7.0)(t)", "ConstantPad"),
    *spatial("nn.@#({C}).train({flag})(t)", "BatchNorm InstanceNorm"),
    *spatial(
        "F.@(t, {pick('scale_factor=2', 'scale_factor=0.5', 'size=5', (4, 6))})", "interpolate"
    ),
    *each(
        f"nn.@(scale_factor=2)({_INPUTS['2d']})",
        "Upsample UpsamplingNearest2d UpsamplingBilinear2d",
    ),
    *each(f"nn.@({{pick(C, [T, C])}})({_SEQUENCES})", "LayerNorm RMSNorm"),
    *each(f"t = {_SEQUENCES}; nn.@({{K}})(t)", "LazyLinear"),
    *each(
        f"nn.@({{C}}, {{K}}, 2, batch_first={{pick(True, False)}}, "
        f"bidirectional={{flag}})({_SEQUENCES})",
        "RNN GRU LSTM",
    ),
    *each("nn.@({C}, {K})({floats(B, near(C))})", "RNNCell GRUCell LSTMCell"),
    *each("nn.@({C}, {K}).flatten_parameters()", "RNN GRU LSTM"),
    *each(
        f"nn.@({_REDUCTION})({_PAIR})",
        "MSELoss L1Loss SmoothL1Loss HuberLoss KLDivLoss BCEWithLogitsLoss",
    ),
    *each(f"nn.@({_REDUCTION})(f, g)", "HingeEmbeddingLoss PoissonNLLLoss"),
    *each("nn.@()(f, g)", "CosineSimilarity PairwiseDistance"),
    *each("t = {floats(B, K)}; nn.@()(t, t.detach())", "SoftMarginLoss MultiLabelSoftMarginLoss"),
    *each(
        f"nn.@({_REDUCTION})({{floats(B, K)}}, {{labels(K, *pick((near(B),), (B,), (B, 1)))}})",
        "CrossEntropyLoss NLLLoss",
    ),
    *each(
        f"F.@({{floats(B, K, T)}}, {{labels(2, B, pick(T, T, K))}}, "
        f"torch.ones({{near(K)}}), {_REDUCTION})",
        "cross_entropy nll_loss",
    ),
    "F.cross_entropy(f, y.abs() * 0)",
    "F.cross_entropy(f, g.softmax(-1))",
    f"nn.BCELoss({_REDUCTION})({_PAIR}.detach().clamp(0, 1))",
    "t = {floats(B, K)}; nn.CosineEmbeddingLoss()(t, t, torch.ones({B}))",
    "nn.MarginRankingLoss()(f, f, f)",
    "t = {floats(B, K)}; nn.TripletMarginLoss()(t, t, t)",
    "nn.CTCLoss()(torch.randn({T}, 1, 4), torch.ones(1, 1).long(), ({T},), (1,))",
    "nn.Threshold(0.5, 2)(f)",
    "F.relu_(f)",
    "nn.Unflatten(1, ({C}, {near(K)}))({floats(B, C * K)})",
    f"t = {_SEQUENCES}; nn.Linear({{C}}, {{K}}, bias={{flag}})(t)",
    f"t = {_SEQUENCES}; w = {{floats(K, C)}}; F.linear(t, w)",
    *each(
        "t = torch.distributions.Categorical(logits={floats(*pick((B, K), (K,)))}); t.@",
        "sample() entropy() log_prob(t.sample())",
    ),
    *each(
        "t = torch.distributions.Normal({floats(B, K)}, {floats(near(K))}.exp()); t.@",
        "sample() rsample()",
    ),
    "nn.Bilinear({C}, {K}, 2)({floats(B, near(C))}, {floats(B, near(K))})",
    "i = {labels(K, *shape)}; nn.Embedding({K}, {C})(i)",
    "nn.EmbeddingBag({K}, {C})({labels(K, T)}, torch.tensor([0, 2]))",
    "F.embedding_bag({labels(K, B, T)}, torch.randn({K}, {C}))",
    "F.one_hot({labels(K, *shape)}, {pick(K, -1)})",
    f"F.conv2d({_INPUTS['2d']}, {{floats(K, C, 3, 2)}}, None, (2, 1), (0, 1))",
    f"F.conv_transpose2d({_INPUTS['2d']}, {{floats(C, K, 3, 3)}}, stride=2, output_padding=1)",
    f"F.conv_transpose1d({_INPUTS['1d']}, {{floats(C, K, 3)}})",
    f"F.conv_transpose3d({_INPUTS['3d']}, {{floats(C, K, 2, 2, 2)}})",
    f"nn.MaxPool2d(2, return_indices=True)({_INPUTS['2d']})",
    f"nn.AdaptiveAvgPool2d((None, 2))({_INPUTS['2d']})",
    f"nn.Unfold(2, stride={{B}})({_INPUTS['2d']})",
    "nn.PixelShuffle(2)({floats(B, near(8), H, W)})",
    "nn.PixelUnshuffle(2)({floats(B, C, 4, 6)})",
    "F.grid_sample({floats(B, C, H, W)}, torch.rand({B}, {T}, {K}, 2))",
    "F.pad(x, {pick((1, 2), (0, 1, 2, 0))}, value=3)",
    "nn.BatchNorm1d({C}).train({pick(True, True, False)})({floats(B, near(C))})",
    "nn.SyncBatchNorm({C}).eval()({floats(B, near(C))})",
    "F.batch_norm({floats(B, near(C))}, torch.zeros({C}), torch.ones({C}), training={flag})",
    f"nn.GroupNorm(1, {{C}})({_INPUTS['2d']})",
    f"nn.GRU({{C}}, {{K}}, 2, True, True, 0, {{flag}})({{floats(B, T, C)}}, {_STATE})",
    f"h = {_STATE}; nn.LSTM({{C}}, {{K}}, 2, bidirectional={{flag}})({{floats(T, B, C)}}, (h, h))",
    "rnn.pad_sequence([{floats(T, C)}, {floats(K, C)}], batch_first={flag}, padding_value=-9)",
    "p = rnn.pack_padded_sequence({floats(2, T, C)}, [1, {T}], True, False); "
    "out, state = nn.GRU({C}, {K})(p); (state, rnn.pad_packed_sequence(out, {flag}))",
    f"t = {_SEQUENCES}; nn.MultiheadAttention({{C}}, 1, batch_first={{flag}})(t, t, t)",
    f"nn.TransformerEncoderLayer({{C}}, 1, 4)({_SEQUENCES})",
    "block = nn.TransformerEncoderLayer({C}, 1, 4, batch_first={flag}); "
    "padding = torch.zeros({B}, {T}).bool(); "
    "nn.TransformerEncoder(block, 2)({floats(B, T, near(C))}, src_key_padding_mask=padding)",
    f"t = {_SEQUENCES}; nn.TransformerDecoderLayer({{C}}, 1, 4)(t, t)",
    f"t = {_SEQUENCES}; nn.TransformerDecoder(nn.TransformerDecoderLayer({{C}}, 1, 4), 1)(t, t)",
    f"t = {_SEQUENCES}; nn.Transformer({{C}}, 1, 1, 1, 4)(t, t)",
    "nn.Transformer.generate_square_subsequent_mask({T})",
    "F.scaled_dot_product_attention({floats(B, T, C)}, {floats(B, H, near(C))}, {floats(B, H, K)})",
]
