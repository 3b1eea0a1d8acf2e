"""Where NumPy differs from torch, and where the two meet. See `programs` for the notation.

`s` is a whole number of NumPy's, `r` a fractional one, and `v` a short array of whole numbers.
"""

from tests.source.ops.tensor_templates import each

_AXIS = "{pick(dim, dim, None, (dim,), (), (dim, other_dim), f'np.int64({dim})')}"
_FREE = "{pick(-1, -2, -3)}"
_ANY = "{pick('a', 'a', 'hide(a)', 'hide(a).squeeze()', 'hide(a).reshape(a.shape)')}"
_LIKE = "{pick('b', 'b.tolist()', 's', 'r', 2, 'y.detach()')}"
_INDEX = """{pick("s", "v", "v.tolist()", "(0, 0)", "True", "np.True_", "[True]", "[]", "v[:0]",
"None", "...", ":s", "::-1", "0", "range(1)", "v > 1", "[[0]]", "v[:, None]", "s > 9")}""".replace(
    "\n", " "
)

SCALARS = [
    *each("torch.@(s)", "Tensor FloatTensor LongTensor BoolTensor zeros ones rand arange eye"),
    *each("torch.@(s)", "tensor as_tensor randperm"),
    *each("torch.@(r)", "tensor as_tensor"),
    *each("torch.@(s, {K})", "Tensor FloatTensor zeros randn"),
    *each("torch.@([s, {K}])", "Tensor LongTensor zeros tensor Size"),
    *each("torch.@(v)", "Tensor FloatTensor LongTensor tensor Size"),
    *each("torch.@(tuple(v))", "Tensor zeros"),
    *each("torch.FloatTensor(s)@", "[0] .view(-1,1) .size(0) .fill_(1)[:1]"),
    *each("x.@(s)", "new new_zeros new_tensor repeat_interleave fill_ pow clamp"),
    *each("torch.ones(4, 6).@", "view(s,-1) reshape(-1,s) repeat(s,1) topk(s) narrow(1,0,s)"),
    *each("torch.ones(4, 6).@(s - s)", "sum max min size unsqueeze squeeze cumsum argmax unbind"),
    *each("torch.ones(4, 6).@(s - s)", "std median mode norm flatten softmax sort"),
    *each("torch.ones(5, 6)[@]", "s :s s,s s:,s [s,s] :,s v v,v v[0],:2"),
    *each("x @ {pick('s', 'r', 's > 1')}", "+ - * / // % ** < &"),
    *each("{pick('s', 'r')} @ x", "+ - * / <"),
    *each("f @= {pick('s', 'r')}; f", "+ * /"),
    *each("t = s; t @= {pick('r', 'a', 'x', 0.5)}; (t, s)", "+ * /"),
    *each("torch.@", "full((2,),s) full((2,),r) linspace(0,r,s) randint(s,(3,)) normal(r,r,(2,))"),
    *each("torch.@", "where(mask,r,x) where(mask,s,s) clamp(x,r) arange(0,9,s) max(f,s-s)"),
    *each("nn.@", "Linear(s,3)(torch.ones(2,s)) Embedding(s,3)(torch.zeros(2).long())"),
    *each("nn.@(torch.ones(1, 3, 8, 8))", "Conv2d(3,s,s) MaxPool2d(int(s))"),
    *each("F.@", "one_hot(torch.zeros(2).long(),s) pad(torch.ones(2),(s,s))"),
    *each("@", "[0]*s s*[0] (1,)*s s*(1,) s*str(1) [1]+[s] [1,2,3,4,5][s] list(range(s)) r*[1.0]"),
    *each("@", "int(r) float(s) round(r) abs(s) max(s,1) min(r,s) sum([s,s]) bool(s) divmod(s,2)"),
    *each("isinstance({pick('s', 'r')}, @)", "int float np.ndarray np.generic torch.Tensor"),
    *each("{pick('s', 'r')}@", ".shape .ndim .size .item() .astype(int) .reshape(1) .T .sum()"),
    *each(
        "{pick('s', 'r')}@", "[None] [()] [...] .sum(0) .max(-1) .squeeze(0) .repeat(2) .round()"
    ),
    *each("np.@(s)", "zeros arange eye sqrt ones_like random.rand random.permutation"),
    *each("np.random.@", "choice(s) choice(s,2) randint(s) randint(0,s,s) normal(r,r) uniform(r)"),
    *each("np.ones((4, 6))@", ".reshape(s,-1) .sum(s-s) .repeat(s,0) [s-1] [:,s] .take(s)"),
    *each("np.@([s, r])", "array stack hstack vstack mean prod"),
    *each("isinstance(np.@, float)", "sqrt(4) mean([1,2]) float32(1) float64(1) random.rand()"),
    *each("isinstance(np.@, int)", "prod([2,3]) abs(3) random.randint(3) random.choice(3)"),
    *each("np.@", "prod([2,3]).item() sqrt(4).astype(int) prod([]) floor(3) prod([True])"),
    *each("np.@ / 0", "sqrt(4) prod([2,3]) mean([1])"),
]

SPELLINGS = [
    *each(f"{_ANY}.reshape(@)", f"{_FREE.replace(' ', '')} 1,1,-3 (-2,1) [1,-5] v[:1]*0-1"),
    *each("np.reshape(a, @)", "-1,'F' (1,-2),order='F' shape=(-1,1) [-1]"),
    *each("a.@", "reshape(-1,order='F') ravel('F') flatten('F') transpose(None) transpose(())"),
    *each(f"{_ANY}.@({_AXIS})", "sum mean std var prod max min any all argmax cumsum squeeze"),
    *each(f"{_ANY}.@({_AXIS})", "argsort transpose"),
    *each(f"{_ANY}.@(axis={_AXIS}, keepdims={{flag}})", "sum mean std max any argmin"),
    *each(f"{_ANY}.@({{dim}}, None, None)", "sum mean std prod"),
    *each(f"{_ANY}.@", "transpose(0,1) transpose(1,0) swapaxes(0,-1) repeat(2,0) repeat(2) T"),
    *each(f"{_ANY}.@", "flatten() view() view(np.uint8) size item(0) clip(0,1) take(0) round(1)"),
    *each(f"{_ANY}.@", "dot(b) nonzero() copy() diagonal() std(ddof=1) max(initial=9) mT data"),
    *each(f"np.@(a, {_AXIS})", "sum median flip sort argsort expand_dims squeeze transpose"),
    *each(f"np.@(a, 1, {_AXIS})", "roll repeat diff linalg.norm"),
    *each(f"np.@([a, a], {_AXIS})", "concatenate stack"),
    *each("np.@([a, a], axis=0, dtype=float)", "concatenate stack"),
    *each("np.@(a[..., :0], initial=1)", "max min sum prod"),
    *each("np.@(a, where=a > 2, initial=9)", "max min sum"),
    *each("np.@(np.ones(({K}, 0)), axis=0)", "max argmax"),
    *each(f"np.@(a, {_LIKE})", "add subtract divide power maximum dot matmul outer equal allclose"),
    *each(f"np.@({_LIKE}, a)", "add multiply mod dot"),
    *each("np.add(a, b, @)", "dtype=float where=a>2 out=None"),
    *each("np.@(a, dtype=np.float32)", "sqrt abs exp cumsum sum mean array ascontiguousarray"),
    *each(f"a @ {_LIKE}", "+ - * / // % ** == != <"),
    *each(f"{_LIKE} @ a", "+ * / =="),
    *each(f"a @= {_LIKE}; a", "+ - * / //"),
    f"a @ {_LIKE}",
    *each("@(a > 2)", "~ 1- -1* np.square np.abs np.exp np.floor np.round np.diff np.cumsum"),
    *each("np.array([1, 2, 3], np.uint8)@", "-4 *200 .sum() .prod() .cumsum() .astype(np.int8)"),
    *each("np.@", "negative(np.ones(2,np.uint8)) diff(np.array([2,1],np.uint8)) array([1])//0"),
    *each(f"a[{_INDEX}@]", f",{_INDEX.replace(' ', '')} , ,..."),
    f"{{array(5, 5, 5)}}[{_INDEX}, {_INDEX}, {_INDEX}]",
    f"{{array(5, 5)}}[{_INDEX}]",
    f"torch.ones(5, 5)[{_INDEX}, {_INDEX}]",
    f"c = np.zeros((5, 5)); c[{_INDEX}] = {_LIKE}; c",
    *each("np.ones((3, 0))[@]", "[0],[] v[:0],[9]"),
    *each("np.ones((3, 4))[@]", "[9],[] np.zeros(0,bool) np.zeros((0,),int)+9 torch.tensor([1])"),
    *each("np.ones((3, 4))[@]", "torch.tensor(1) torch.tensor([True]) torch.ones(3).byte()"),
    *each(
        "c = np.ones((4, 6)); @; c", "c.shape=(24,) c.resize(2,3) c.resize((5,5),refcheck=False)"
    ),
    *each("c = np.ones((4, 6)); @; c", "c.dtype=np.float32 c.flat[0]=7 c.put(0,7) c.T[0]=7"),
    *each("c = np.ones((4, 6)); @; c", "np.add(c,1,c) np.exp(c,c) c.clip(2,3,c) c.ravel()[0]=7"),
    *each(
        "c = np.ones((4, 6)); @; c", "np.subtract.at(c,0,9) np.putmask(c,c>0,7) c.flatten().fill(7)"
    ),
    *each("c = np.ones((4, 6)); @; c", "np.reshape(c,-1)[0]=7 np.flip(c)[0]=7 c.view()[0]=7"),
    *each("c = np.ones((4, 6)); @; c", "torch.from_numpy(c).add_(7) torch.as_tensor(c).add_(7)"),
    "c = np.arange(6); np.random.shuffle(c); c[0]",
    *each("c = np.empty(3, @); c[0] = np.ones(4); c[0]", "object dtype='O' hide(object)"),
    *each("c = np.array([np.ones(2), np.ones(3)], object); @", "c[0][1] c[1].shape c.sum"),
    *each("c = np.array([[1], [1, 2]], dtype=object); @", "c.shape c[1][1] len(c[1])"),
    *each("c = np.zeros(3, @); c[0][1]", "'i4,f4' [('p','f4'),('q','i4')] (float,2) '2f4'"),
    *each("np.array([(1, 2.0)], dtype='i4,f4')@", ".shape [0][1] ['f0']"),
    *each("np.array(['ab', 'cd'])@", "[0][1] [0]+str(1) .astype(str)[0][0]"),
    *each("np.arange(3).astype(@)[0][0]", "str 'U3'"),
    *each("np.@", "array(hide({{1:2}}))[()][1] array([{{1:2}}])[0][1] array({{1:2}}).item()[1]"),
    *each("np.@(a)", "ascontiguousarray asfortranarray atleast_1d atleast_2d asmatrix float32"),
    *each("np.@", "array(a,ndmin=3) asarray(a,order='F') array(object=[1]) array(a,copy=True)"),
    *each(
        "np.@", "zeros_like(a,shape=(7,)) full_like(a,b) full((2,3),[1,2,3]) full(2,str(1))[0][0]"
    ),
    *each("np.@", "eye(2,M=3) eye(N=2) eye(2,None) eye(2,k=5) identity(2,int) tri(2) zeros(v)"),
    *each("np.@", "arange(stop=3) arange(3,step=2) arange(5,0,-2) arange(3,dtype=float)"),
    *each("np.@", "linspace(0,1,endpoint=False) linspace([0,1],2,3) tile(a,v) tile(a,2)"),
    *each("np.@", "broadcast_to(a,shape=(2,)+a.shape) diag(v,1) repeat(v,v) meshgrid(v,v,v)"),
    *each("np.@", "swapaxes(a,axis1=0,axis2=-1) moveaxis(a,[0],[-1]) transpose(a,axes=None)"),
    *each("np.@", "pad(a,1,'edge') pad(a,[(1,2)]) pad(a,(1,)) pad(a,[[1],[2]]) unique(a,axis=0)"),
    *each("np.@", "clip(a,None,2) clip(a,[0],9) clip(a,3,1) where(a,1,b) where([1,0]) diff(a,0)"),
    *each("np.@", "array_split(a,3) array_split(a,v) split(a,[1]) bincount(v,v) diff(a,9)"),
    *each("np.@", "concatenate(a) stack(a) hstack([a,b]) vstack([a,b]) concatenate([a,[]])"),
    *each(
        "np.@",
        "column_stack([a,b]) hstack([[],v]) concatenate([v,[1]]) take_along_axis(a,v*0,None)",
    ),
    *each(
        "np.@", "dot(2,a) dot(a,2) dot(a,b) matmul(a,b) einsum('...->...',a) einsum('i,i',v,[1])"
    ),
    *each("np.@", "einsum('i->',v) einsum(v,[0]) einsum('i,i->i',v,v*0.5) round(a,-1) round(2.5)"),
    *each("np.random.@", "randint(v) randint(0,v) randint(0,0,0) randint(3,3,(0,)) choice([],0)"),
    *each("np.random.@", "choice(v) choice(v,(2,2)) choice(['a']) permutation(v) rand() normal(v)"),
    *each("rng.@", "choice(a) choice(a,1,axis=-1) integers(0,0,endpoint=True) random((2,),'f4')"),
    *each("rng.@", "permutation(a,0) integers(v) random(out=np.ones(2)) standard_normal(2,'f4')"),
    *each("@", "len(a) list(a) sum(a) bool(a) 1.0in(a) max(v) abs(a) +a"),
]

MIXED = [
    *each("np.@(x.detach())", "argmax abs exp sqrt round squeeze transpose shape"),
    *each("np.@(x.detach())", "array asarray zeros_like ravel unique argsort nonzero copy cumsum"),
    *each("np.@(x.detach(), {dim})", "expand_dims squeeze argmax"),
    *each("np.@([x.detach(), y.detach()])", "array stack concatenate mean"),
    *each("np.@(x.shape)", "prod array zeros sum cumprod"),
    *each("np.prod(torch.ones(2, 3).shape[@])", "1: :0 hide(1):"),
    *each("torch.@(a)", "tensor as_tensor from_numpy Tensor FloatTensor LongTensor is_tensor"),
    *each("torch.@([a, a])", "tensor Tensor FloatTensor LongTensor as_tensor"),
    *each("torch.@([s, r])", "tensor FloatTensor as_tensor"),
    *each(
        "torch.tensor(@)", "[r] [r,0.5] [s,0.5] np.sqrt(4) np.prod([2,3]) [np.sqrt(2)] a.tolist()"
    ),
    *each("torch.tensor(@)", "np.random.rand() np.float32(1) np.mean([1]) np.pi np.log(2)*2"),
    *each("f.detach() @ a", "+ - * / < =="),
    *each("x = torch.ones(3); x @= np.ones(3); x", "+ *"),
    "torch.ones(2, 3) @ np.ones((3, 2))",
    *each("x.detach().numpy()@", ".reshape(-2) .sum() .T .view() .transpose() [None] .max(0)"),
    *each("torch.from_numpy(a)@", ".view(-1) .t().view(-1) .sum() .numpy() .float().mean()"),
    *each("torch.from_numpy(np.ones((2, 3))@).view(-1)", ".T.copy() .T.T .T.flatten() [::1]"),
    *each("torch.ones(2, 3).t().numpy()@", ".T .reshape(-1) .copy()"),
    *each("torch.from_numpy(torch.ones(2, 3).t().numpy()@).view(-1)", ".T .copy()"),
]
