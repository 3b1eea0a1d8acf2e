"""A use of each modelled function and method. See `programs` for the notation."""


def each(template, words):
    return [template.replace("@", word) for word in words.split()]


_UNARY = """abs neg sign square floor ceil trunc round frac nan_to_num exp expm1 log log2 log10
log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh cosh atanh erf erfinv lgamma logit
sigmoid tanh relu asinh acosh erfc exp2 sinc digamma deg2rad rad2deg"""
_BINARY = """add sub mul div true_divide floor_divide remainder fmod pow atan2 eq ne lt le gt ge
logical_and logical_or logical_xor"""
_SECOND = '{pick("y", "y", 2, 0.5, -1)}'
_KEEP = '{pick("", f"dim={dim}", dim, f"{dim}, keepdim=True")}'
_AXIS = '{pick("", f"axis={dim}", dim, f"{dim}, keepdims=True")}'
_SIZES = "{pick(-1, (numel,), (-1, near(2)), (near(size), -1), shuffled(shape), shape[:1] + (-1,))}"
_PART = '{pick(":", "1:", ":-1", "::2", 0, -1, near(2), None, "...", "-2:", "[0, 0]", "1:7")}'
_INDEX = "torch.arange({near(size)})"
_INDICES = "torch.full({shape}, {pick(0, 0, near(size - 1))})"
_INTEGERS = 'i = {tensor(*shape, dtype=pick("int64", "bool", "int32", "float32"))}'

TORCH = [
    *each("x.@()", f"{_UNARY} isnan isinf isfinite logical_not"),
    *each("x.@_()", _UNARY),
    *each(
        "m = torch.eye({K}, {near(K)}).repeat({B}, 1, 1); v = torch.rand({near(K)}, {C}); torch.@",
        """cholesky_solve(v,m) cholesky_inverse(m) triangular_solve(v,m) lu(m) lu_unpack(*m.lu())
        linalg.lu(m) linalg.lu_factor(m) linalg.cholesky_ex(m) linalg.inv_ex(m) linalg.eig(m)
        linalg.eigvals(m) linalg.matrix_norm(m) linalg.matrix_rank(m) linalg.diagonal(m) adjoint(m)
        sparse.mm(m[0].to_sparse(),v) spmm(m[0].to_sparse(),v) addmv(m[0,0],v,v[0]) kron(v,m)
        addr(v,m[0,0],v[0]) vdot(m[0,0],v[:,0]) block_diag(m[0],v) linalg.matrix_power(m,2)
        addmm(v[0],m[0],v) diag(v,-1) diag(v[0],2) quantile(v,torch.tensor([0.1,0.5]),1)""",
    ),
    *each("torch.@(f, g)", "heaviside float_power special.xlogy copysign"),
    *each(
        "torch.@(f)", "signbit isneginf isposinf isreal sgn i0 resolve_conj selu celu FloatTensor"
    ),
    *each("torch.special.@(f)", "i0 i0e i1 i1e ndtr ndtri log_ndtr entr erfcx digamma psi log1p"),
    *each("torch.special.@(f)", "exp2 sinc"),
    *each("D.utils.@(f)", "probs_to_logits logits_to_probs clamp_probs"),
    *each("torch.@(f)", "sigmoid_ tanh_ nn.functional.elu_"),
    *each("f.@", "copysign_(g) nanmedian({dim}) t_() stride() roll((1,1),({dim},{other_dim}))"),
    *each("f.to_sparse@.to_dense()", "() _coo() _csr() ().coalesce()"),
    *each(
        "torch.@(torch.zeros(2, 1).long(), torch.rand(1), ({K}, {C})).to_dense()",
        "sparse_coo_tensor sparse.FloatTensor",
    ),
    "torch.rand({B}, {T}).stft(8, return_complex=True).istft(8, length={pick(None, 9)})",
    "x[[slice(None), slice(1)]]",
    "x[:, [[0], [0]]]",
    "torch.linalg.solve(torch.eye({K}).repeat({B}, 1, 1), torch.rand({B}, {near(K)}))",
    "m = nn.MaxPool1d(2); m.return_indices = {flag}; m(torch.rand({B}, {T}))",
    "torch.cat((torch.arange(0), torch.arange({K}))).tolist()",
    "torch.repeat_interleave(torch.tensor([{K}, 2]))",
    "x.view({pick(-1, -1, numel / 1)}, {pick(1, 1, -1)})",
    "torch.einsum('ij,jk->{pick('ik', 'ik', 'il', 'ii')}', torch.rand({B}, 2), torch.eye(2))",
    *each("torch.@(f, g)", "hypot xlogy divide multiply subtract greater less_equal arctan2"),
    *each("torch.@(f)", "special.expit special.erf absolute arcsin atleast_1d atleast_2d rot90"),
    *each("f.@({dim})", "logcumsumexp cummax cummin nansum"),
    *each("f.@", "kthvalue(1,{dim}) quantile(0.5,{dim}) diag_embed({pick(0,1)}) real"),
    *each("torch.@(f)", "real conj angle fft.fftshift"),
    "torch.diff(f, dim={dim}, prepend=f)",
    "f.diagonal({pick(0, 1, -1)}, {dim}, {other_dim})",
    "f.as_strided((1, 1), (1, 1))",
    "f.tensor_split({pick(2, 3, [1], [1, -1])}, {dim})",
    "f.scatter_reduce({dim}, torch.zeros({shape}).long(), f, 'sum')",
    "torch.searchsorted(torch.arange({K}.0), f.detach())",
    "torch.broadcast_tensors(x, y)",
    *each("torch.@", "fmax(f,g) fmin(f,g) aminmax(f,dim={dim}) is_complex(x) poisson(f.abs())"),
    *each("torch.fft.@({K})", "fftfreq rfftfreq"),
    "f.movedim(({dim}, {other_dim}), (0, -1))",
    "f.index_put((torch.tensor([0]),), f[0])",
    "torch.rand(2, {K}).repeat_interleave(torch.tensor([{C}, 1]), 0)",
    "torch.broadcast_shapes(x.shape, y.shape)",
    *each("torch.@_indices({K}, {C}, {pick(0, 1, -1)})", "tril triu"),
    *each("torch.fft.@(f, {pick(None, 4)}, {dim})", "fft ifft rfft irfft"),
    *each(
        "torch.fft.@(f{pick('', ', (3, 4)')})", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
    ),
    "torch.view_as_real(torch.polar(f, g))",
    "torch.view_as_complex(torch.rand({B}, {near(2)}))",
    "torch.stft(torch.rand({B}, 40), {2 * K}, {C}, center={flag}, return_complex=True)",
    *each(
        "m = torch.eye({K}, {near(K)}).repeat({B}, 1, 1); torch.linalg.@(m)",
        "inv det slogdet eigvalsh eigh pinv svdvals qr svd cholesky",
    ),
    *each("m = torch.rand({K}, {C}); torch.@", "svd(m) trace(m) linalg.svd(m,False) kron(m,m)"),
    "torch.linalg.solve(torch.eye({K}), torch.rand({pick((near(K),), (B, near(K), C))}))",
    "torch.tensordot({floats(B, C, K)}, {floats(near(K), C)}, {pick(1, ([2, 1], [0, 1]))})",
    "torch.cross(torch.rand({B}, {near(3)}), torch.rand(1, 3), dim=-1)",
    "torch.einsum('...i,ij', {floats(B, K)}, {floats(near(K), C)})",
    *each(f"x.@({_SECOND})", _BINARY),
    *each(f"x.@_({_SECOND})", _BINARY),
    *each(f"x @ {_SECOND}", "+ - * / // % ** < == >="),
    *each("{pick(2, 0.5, 1)} @ x", "+ - * / ** <"),
    *each(f"x @= {_SECOND}; x", "+ - * /"),
    *each("torch.@(f, g)", "logaddexp maximum minimum isclose max min equal allclose"),
    *each(f"{_INTEGERS}; i.@(mask)", "bitwise_and bitwise_or bitwise_xor"),
    *each(f"{_INTEGERS}; i.@_(mask)", "bitwise_and bitwise_or bitwise_xor"),
    *each(f"{_INTEGERS}; @", "~i i.bitwise_not_() i&mask i|mask"),
    *each("@", "-x +f abs(x) torch.div(x,2,rounding_mode='floor') torch.add(f,g,alpha=3)"),
    *each("x.@()", "float double half bfloat16 long int short char byte bool cpu clone"),
    *each("x.@()", "contiguous detach detach_ requires_grad_ numpy item tolist zero_ t ravel"),
    *each("x.@()", "size dim numel is_floating_point is_contiguous nonzero unique squeeze"),
    *each("x.@()", "flatten squeeze_ tril triu tril_ triu_ diag fliplr"),
    "torch.argwhere(x)",
    *each("o = torch.empty({K}); torch.@, out=o).mul_(0.5)", "arange({K} randperm({K} ones({K}"),
    "torch.FloatTensor(size={shape})",
    *each("x.@", "shape ndim dtype device is_cuda requires_grad T mT data grad"),
    *each("x.@(y)", "to type_as view_as reshape_as expand_as copy_"),
    *each("x.@({pick('torch.long', 'torch.float', 'torch.bool', 'torch.uint8')})", "to type"),
    *each("x.@", "to('cpu') to('cpu',torch.float64) to(dtype=int) type(torch.LongTensor) size(0)"),
    *each(f"x.@({_KEEP})", "sum prod mean std var all any argmax argmin amax amin nanmean"),
    *each(f"x.@({_KEEP})", "max min median mode"),
    *each("x.@({dim})", "logsumexp count_nonzero cumsum cumprod sort argsort unbind squeeze"),
    *each("x.@({dim})", "unsqueeze unsqueeze_ flatten flip softmax log_softmax"),
    *each("x.@(dim=({dim}, {other_dim}), keepdim={flag})", "sum mean amax norm"),
    *each("torch.@(f, dim={dim})", "linalg.norm var_mean std_mean diff"),
    *each("x.@({dim}, {other_dim})", "transpose transpose_ movedim flatten"),
    *each(f"x.@({_SIZES})", "view reshape resize_"),
    *each("x.@({pick(-1, near(size))}, *{related})", "expand"),
    *each("x.@({related})", "repeat tile broadcast_to new_zeros new_ones new_empty"),
    *each("x.@({pick(1, 2, 3)}, {dim})", "chunk split tensor_split topk repeat_interleave roll"),
    *each("x.@({dim}, {near(0)}, 1)", "narrow unfold"),
    *each("x.@(mask, {pick(0, -1, 7)})", "masked_fill masked_fill_"),
    *each("f.@(mask, torch.ones(500))", "masked_scatter masked_scatter_"),
    *each("x.@({pick(0, 0.5, None)}, {pick(1, 2)})", "clamp clamp_"),
    *each("x.@({pick(0, 1)})", "clamp_min clamp_min_ clamp_max clamp_max_ fill_ fill_diagonal_"),
    *each("f.@(g, g)", "lerp lerp_ addcmul addcmul_ addcdiv addcdiv_"),
    *each(f"f.@({{dim}}, {_INDICES}, f.clone())", "scatter scatter_ scatter_add scatter_add_"),
    *each(f"f.@({{dim}}, {_INDEX}, f.clone())", "index_add index_add_ index_copy index_copy_"),
    *each(f"f.@({{dim}}, {_INDEX}, 7)", "index_fill index_fill_"),
    *each("torch.@([x, y], {dim})", "cat stack"),
    *each("torch.@([f, f, f], dim={dim})", "cat stack"),
    *each("torch.@((f, g))", "hstack vstack column_stack"),
    *each("torch.@({shape})", "zeros ones empty rand randn Size"),
    *each("torch.@(*{shape}, 2, dtype=torch.float64, requires_grad={flag})", "zeros rand"),
    *each("torch.@(x)", "zeros_like ones_like empty_like rand_like randn_like tensor as_tensor"),
    *each("torch.@(x)", "is_tensor autograd.Variable"),
    *each("torch.@({K})", "eye arange randperm hann_window hamming_window"),
    *each("torch.@({pick(0, 2, -1, 0.5)}, {T}, {K})", "arange linspace logspace"),
    *each(
        "torch.@({pick([1, 2], [[0], [1]], '2, 3', '', 'torch.Size([2])')})",
        """Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor LongTensor IntTensor
        ShortTensor CharTensor ByteTensor BoolTensor""",
    ),
    *each("f.@()", "uniform_ normal_ bernoulli_ exponential_"),
    *each("f.sigmoid().@", "bernoulli() multinomial({near(1)}) multinomial(5,True)"),
    *each(
        "nn.init.@(f)",
        """uniform_ normal_ trunc_normal_ zeros_ ones_ eye_ orthogonal_ xavier_uniform_
        xavier_normal_ kaiming_uniform_ kaiming_normal_""",
    ),
    *each("{floats(B, K)}.@({floats(near(K), C)})", "mm matmul"),
    *each("{floats(B, T, K)}.@({floats(near(B), near(K), C)})", "bmm matmul"),
    *each("{floats(K)}.@({floats(near(K))})", "dot outer matmul"),
    "nn.init.constant_(f, 3)",
    "f @ {floats(near(shape[-1]) if shape else 1, K)}",
    "f @ g.transpose(-1, -2)",
    "torch.mv({floats(B, K)}, {floats(near(K))})",
    "torch.addmm({floats(C)}, {floats(B, K)}, {floats(near(K), C)})",
    "torch.baddbmm({floats(C)}, {floats(B, T, K)}, {floats(B, near(K), C)})",
    "torch.cdist({floats(B, T, K)}, {floats(C, near(K))})",
    "torch.einsum('bij,bjk->bik', {floats(B, T, K)}, {floats(B, near(K), C)})",
    "torch.einsum('...j,kj->...k', f, {floats(C, near(shape[-1]) if shape else 1)})",
    "torch.meshgrid(torch.arange({T}), torch.arange({K}), indexing={pick('ij', 'xy')!r})",
    "torch.tensor({pick([1, 2.5], [[1, 2], [3, -1]], 3, [True], [], [[1], [1, 2]])})",
    "torch.tensor([[i] * {K} for i in range({T})])",
    "x.new_tensor([1, 2])",
    "x.new({pick('2, 3', [1, 2])})",
    "x.new_full({related}, 2)",
    "x.resize_as_(x.new_ones({related}))",
    "torch.full({shape}, {pick(-1, 0.5, True)})",
    "torch.full_like(x, 2.5)",
    "torch.randint({pick(0, 1, 5)}, {shape})",
    "torch.randint({pick(0, 3)}, {pick(3, 5)}, size={shape}) "
    "{pick('+ 1', '* -2', '% 2', '// 2', '/ 2')}",
    "torch.randint_like(x, 2)",
    "x.detach().random_(1, 2)",
    "torch.normal({pick('f, 1.0', '0, 1, (2, 3)')})",
    "torch.from_numpy(a)",
    "x.permute({shuffled(range(near(rank)))})",
    "x.permute({shuffled(range(rank))}).view({pick(-1, (size, -1), shape)})",
    f"(x[{_PART}, {_PART}] {{pick('', '* 2')}}).view({{pick(-1, (1, -1))}})",
    "x.unflatten({dim}, ({near(1)}, -1))",
    "x.split([1, {near(size - 1)}], {dim})",
    "x.select({dim}, {near(size - 1)})",
    f"x[{_PART}]",
    f"x[{_PART}, {_PART}]",
    f"{{tensor(3, 4, 2, 3)}}[{_PART}, {_PART}, {_PART}]",
    f"x[{_PART}, torch.arange({{near(2)}})]",
    "x[mask]",
    "i = torch.randint({K}, (3,))[0]; torch.ones({T})[i + 1 : i + 1 + {C}]",
    "i = np.random.randint({T}); torch.ones({T})[i : i + {C}]",
    "x[..., mask]",
    "x[{labels(1, B, K)}]",
    f"x[{_PART}] = {_SECOND}; x",
    "x[mask] = {pick(0, -1)}; x",
    f"x.index_select({{dim}}, {_INDEX})",
    f"x.gather({{dim}}, {_INDICES})",
    "x.take(torch.arange({near(numel)}))",
    "torch.take_along_dim(x, x.argsort({dim}), {dim})",
    "x.masked_select(mask)",
    f"torch.where(mask, {{pick('x', 1, 0.5)}}, {_SECOND})",
    "x.where(mask, y)",
    "torch.where(mask)",
    "x.nonzero(as_tuple=True)",
    "torch.isin(f, g)",
    "{labels(K, T)}.bincount(minlength={C})",
    "torch.bucketize(f, torch.tensor([0.0, 1.0]))",
]

NUMPY = [
    *each(
        "np.linalg.@(np.eye({K}, {near(K)}))",
        "inv cholesky eig eigh eigvals eigvalsh det pinv qr svd",
    ),
    *each("np.@(a, b)", "arctan2 floor_divide logaddexp hypot"),
    *each(
        "np.@(a)", "rint around real imag fft.fftshift fft.ifftshift exp2 sinc deg2rad ndim size"
    ),
    *each("np.@(a, axis={dim})", "average nansum fft.fft fft.ifft fft.rfft fft.irfft"),
    *each("np.@", "logspace(0,1,{K}) kaiser({K},2) random.rayleigh(2,{K}) random.gumbel(size={K})"),
    *each(
        "np.@(a)",
        """abs negative sign square floor ceil trunc round nan_to_num exp expm1 log log2 log10 log1p
        sqrt sin cos tan arcsin arccos arctan sinh cosh arctanh tanh isnan isinf isfinite
        logical_not zeros_like ones_like empty_like array asarray copy shape ravel squeeze unique
        nonzero argwhere where sort argsort tril triu diag flip transpose median nanmean diff
        linalg.norm random.permutation""",
    ),
    *each(
        "np.@(a, b)",
        """add subtract multiply divide mod power maximum minimum equal not_equal less greater
        isclose logical_and logical_or logical_xor array_equal isin outer""",
    ),
    *each("a @ {pick('b', 'b', 2, 0.5)}", "+ - * / // <"),
    *each("a @= {pick('b', 2, 0.5)}; a", "+ /"),
    *each(f"a.@({_AXIS})", "sum prod mean std var all any argmax argmin max min"),
    *each("a.@", "shape ndim size dtype T flatten() item() tolist() round() sort() fill(1)"),
    *each("np.@(a, {dim})", "cumsum cumprod expand_dims squeeze"),
    *each("np.@(a, {dim}, {other_dim})", "swapaxes moveaxis"),
    *each("np.@(a, {pick(1, 2)}, {dim})", "repeat roll split"),
    *each("np.@(a, {related})", "tile broadcast_to"),
    *each("np.@([a, b], axis={dim})", "concatenate stack"),
    *each("np.@((a, a))", "hstack vstack column_stack"),
    *each("np.@({shape}{pick('', ', np.int32', ', dtype=bool')})", "zeros ones empty"),
    *each("np.@({K})", "eye arange sqrt random.permutation random.choice random.randint"),
    *each("np.@({pick(0, 2, 0.5)}, {T}, {K})", "arange linspace random.uniform"),
    *each("np.random.@(*{shape})", "rand randn"),
    *each("rng.@(size={pick(None, shape)})", "random standard_normal normal laplace lognormal"),
    *each("rng.@(2, size={pick(None, shape)})", "exponential gamma poisson integers choice"),
    *each("rng.@(1, 0.5, {shape})", "beta binomial"),
    *each("np.@({array(B, K)}, {array(near(K), C)})", "matmul dot"),
    *each("np.random.@", "seed(0) shuffle([1]) RandomState(0).randint(3,size=2)"),
    "np.random.randint({pick(0, 3)}, {pick(3, 5)}, {pick(None, shape)})",
    "np.random.choice({pick(K, [4, 5, 6])}, {C}, replace=False)",
    "np.invert(a > 1)",
    "c = a.copy(); c.resize({related}, refcheck=False); c",
    "np.loadtxt(['1 2', '3 4']{pick('', ', dtype=int')}).reshape(-1)",
    "np.full({shape}, {pick(-1, 0.5)})",
    "np.full_like(a, 2.5)",
    "np.array({pick([1, 2.5], [[1, 2], [3, -1]], 3, [True], [])})",
    "np.array(x)",
    "np.prod({shape})",
    "a.astype({pick('np.float32', 'int', 'np.uint8', repr('float64'))})",
    "a.clip(1, {pick(2, 2.5)})",
    f"a.reshape({_SIZES})",
    "a.transpose({shuffled(range(rank))})",
    "np.where(a > 1, {pick('a', 1)}, {pick('b', 0.5)})",
    "np.pad(a, {pick(1, (0, 2), ((1, 2),) * rank)}, constant_values=9)",
    "np.einsum('ij,jk->ik', {array(B, K)}, {array(K, C)})",
    "np.meshgrid(np.arange({T}), np.arange({K}))",
    "np.take_along_axis(a, a.argsort({dim}), {dim})",
    "np.bincount(np.arange({K}))",
    "np.digitize(a, [1, 2])",
    f"a[{_PART}, {_PART}]",
    f"{{array(3, 4, 2, 3)}}[{_PART}, {_PART}, {_PART}]",
    "a[b > 2]",
    f"a[{_PART}] = {{pick('b', 9)}}; a",
]

_SMALL = "t = torch.tensor([{K}, {C}, {H}, {W}]); n = np.array([{T}, {B}, {K}, 2])"
# The elements themselves are claimed here.
CONTENTS = [
    *each(
        f"{_SMALL}; (@).tolist()",
        """t+1 7-t t*t t//2 t%3 (t/2).int() -t t**2 t>3 t[1:] t[::2] t[t>3] t[[2,0]] t.flip(0)
        t[~(t>3)] t[(t>1)&(t<6)] t.repeat(2) t.repeat_interleave(2) np.repeat(n,2) np.tile(n,2)
        torch.full((2,),{K}) torch.eye(2,3) torch.ones(2,3,2).triu(1) t.view(2,2).tril() n.argsort()
        t.diff() t.float().sqrt() t.view(2,2)[:,1] torch.nonzero(t>3)
        t.cumsum(0) t.view(2,2).t() t.view(2,2)[1] torch.stack((t,t*2)).t().flatten()
        torch.cat((t,t[:1])) t.prod() t.max() (t>2).all() t.masked_select(t>3) t.view(2,2).sum(0)
        (n-1)/2 n.astype(float) np.cumsum(n)[:-1] np.maximum(n,3) np.prod(n[1:]) n[::-1] t.roll(1)
        torch.from_numpy(n) torch.arange(1,{K}+3,2) torch.linspace(0,1,{K}) t.add_(1) t.sort()[0]
        t.view(2,2)+t[:2] t.view(2,2).cumsum(0) torch.stack((t,t*2),1) torch.LongTensor([{K},1])""",
    ),
    *each(
        f"{_SMALL}; @; n.tolist()",
        "n.sort() np.random.shuffle(n) n[0]=1 n[::2]=0 n[[3,0]]=n[:2]+0 n[n>3]=0 n[1:]+=1 n*=2",
    ),
    *each("np.@({K}, {pick(0, 1, -1)})", "tril_indices triu_indices"),
    "np.hamming({K})",
    "np.append(a, b)",
    *each("np.@({K}, {pick(2, 0.5)}).tolist()", "power minimum mod"),
    "np.diag_indices({K})",
    "np.atleast_2d(a)",
]
