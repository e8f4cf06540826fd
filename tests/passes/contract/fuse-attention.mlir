// ----- two products and a masked softmax become one op
// CHECK: "prim.attention"
// CHECK: prim.add
// COUNT-0: prim.contract
// COUNT-0: prim.exp
"tfn.func"() ({
^bb0(%q: tensor<32x8xf32>, %k: tensor<8x32xf32>, %v: tensor<32x8xf32>, %mask: tensor<32x32xf32>):
  %p = "prim.contract"(%q, %k) {batch = 0, depth = 1} : (tensor<32x8xf32>, tensor<8x32xf32>) -> tensor<32x32xf32>
  %s = "prim.add"(%p, %mask) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %m = "prim.reduce"(%s) {axes = [1], combine = "max"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %top = "prim.view"(%m) {index = [#tfn.dim<"i0">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %d = "prim.sub"(%s, %top) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %e = "prim.exp"(%d) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  %t = "prim.reduce"(%e) {axes = [1], combine = "add"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %sum = "prim.view"(%t) {index = [#tfn.dim<"i0">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %w = "prim.div"(%e, %sum) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "prim.contract"(%w, %v) {batch = 0, depth = 1} : (tensor<32x32xf32>, tensor<32x8xf32>) -> tensor<32x8xf32>
  "tfn.return"(%y) : (tensor<32x8xf32>) -> ()
}) : () -> ()

// ----- not if the probabilities are needed too
// UNCHANGED
"tfn.func"() ({
^bb0(%q: tensor<32x8xf32>, %k: tensor<8x32xf32>, %v: tensor<32x8xf32>, %mask: tensor<32x32xf32>):
  %p = "prim.contract"(%q, %k) {batch = 0, depth = 1} : (tensor<32x8xf32>, tensor<8x32xf32>) -> tensor<32x32xf32>
  %s = "prim.add"(%p, %mask) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %m = "prim.reduce"(%s) {axes = [1], combine = "max"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %top = "prim.view"(%m) {index = [#tfn.dim<"i0">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %d = "prim.sub"(%s, %top) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %e = "prim.exp"(%d) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  %t = "prim.reduce"(%e) {axes = [1], combine = "add"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %sum = "prim.view"(%t) {index = [#tfn.dim<"i0">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %w = "prim.div"(%e, %sum) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "prim.contract"(%w, %v) {batch = 0, depth = 1} : (tensor<32x32xf32>, tensor<32x8xf32>) -> tensor<32x8xf32>
  "tfn.return"(%y, %w) : (tensor<32x8xf32>, tensor<32x32xf32>) -> ()
}) : () -> ()

// ----- not for a softmax along the queries
// UNCHANGED
"tfn.func"() ({
^bb0(%q: tensor<32x8xf32>, %k: tensor<8x32xf32>, %v: tensor<32x8xf32>, %mask: tensor<32x32xf32>):
  %p = "prim.contract"(%q, %k) {batch = 0, depth = 1} : (tensor<32x8xf32>, tensor<8x32xf32>) -> tensor<32x32xf32>
  %s = "prim.add"(%p, %mask) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %m = "prim.reduce"(%s) {axes = [0], combine = "max"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %top = "prim.view"(%m) {index = [#tfn.dim<"i1">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %d = "prim.sub"(%s, %top) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %e = "prim.exp"(%d) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  %t = "prim.reduce"(%e) {axes = [0], combine = "add"} : (tensor<32x32xf32>) -> tensor<32xf32>
  %sum = "prim.view"(%t) {index = [#tfn.dim<"i1">], shape = [32, 32]} : (tensor<32xf32>) -> tensor<32x32xf32>
  %w = "prim.div"(%e, %sum) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "prim.contract"(%w, %v) {batch = 0, depth = 1} : (tensor<32x32xf32>, tensor<32x8xf32>) -> tensor<32x8xf32>
  "tfn.return"(%y) : (tensor<32x8xf32>) -> ()
}) : () -> ()

// ----- not for a few queries
// UNCHANGED
"tfn.func"() ({
^bb0(%q: tensor<2x8xf32>, %k: tensor<8x32xf32>, %v: tensor<32x8xf32>, %mask: tensor<2x32xf32>):
  %p = "prim.contract"(%q, %k) {batch = 0, depth = 1} : (tensor<2x8xf32>, tensor<8x32xf32>) -> tensor<2x32xf32>
  %s = "prim.add"(%p, %mask) : (tensor<2x32xf32>, tensor<2x32xf32>) -> tensor<2x32xf32>
  %m = "prim.reduce"(%s) {axes = [1], combine = "max"} : (tensor<2x32xf32>) -> tensor<2xf32>
  %top = "prim.view"(%m) {index = [#tfn.dim<"i0">], shape = [2, 32]} : (tensor<2xf32>) -> tensor<2x32xf32>
  %d = "prim.sub"(%s, %top) : (tensor<2x32xf32>, tensor<2x32xf32>) -> tensor<2x32xf32>
  %e = "prim.exp"(%d) : (tensor<2x32xf32>) -> tensor<2x32xf32>
  %t = "prim.reduce"(%e) {axes = [1], combine = "add"} : (tensor<2x32xf32>) -> tensor<2xf32>
  %sum = "prim.view"(%t) {index = [#tfn.dim<"i0">], shape = [2, 32]} : (tensor<2xf32>) -> tensor<2x32xf32>
  %w = "prim.div"(%e, %sum) : (tensor<2x32xf32>, tensor<2x32xf32>) -> tensor<2x32xf32>
  %y = "prim.contract"(%w, %v) {batch = 0, depth = 1} : (tensor<2x32xf32>, tensor<32x8xf32>) -> tensor<2x8xf32>
  "tfn.return"(%y) : (tensor<2x8xf32>) -> ()
}) : () -> ()
