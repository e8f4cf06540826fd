!v = tensor<4xf32>
!b = tensor<i1>
!m = tensor<4x4xf32>
!rows = tensor<64x32xf32>
!col = tensor<64xf32>
!transposed = tensor<32x64xf32>

// ----- layout and elementwise ops join a reduction
// COUNT-1: prim.fusion
"tfn.func"() ({
^bb0(%x: !transposed):
  %a = "prim.view"(%x) {index = [#tfn.dim<"i1">, #tfn.dim<"i0">], shape = [64, 32]} : (!transposed) -> !rows
  %b = "prim.exp"(%a) : (!rows) -> !rows
  %y = "prim.reduce"(%b) {axes = [1], combine = "add"} : (!rows) -> !col
  "tfn.return"(%y) : (!col) -> ()
}) : () -> ()

// ----- elementwise ops are a contraction's epilogue, but never its prologue
// AFTER: pack
// CHECK: prim.exp
// CHECK-NEXT: prim.yield
// CHECK: prim.packed_contract
// CHECK-NEXT: prim.tanh
// CHECK-NEXT: prim.yield
"tfn.func"() ({
^bb0(%x: !rows, %k: !transposed):
  %a = "prim.exp"(%x) : (!rows) -> !rows
  %b = "prim.contract"(%a, %k) {batch = 0, depth = 1} : (!rows, !transposed) -> tensor<64x64xf32>
  %y = "prim.tanh"(%b) : (tensor<64x64xf32>) -> tensor<64x64xf32>
  "tfn.return"(%y) : (tensor<64x64xf32>) -> ()
}) : () -> ()

// ----- nothing is computed twice
// COUNT-3: prim.fusion
// COUNT-2: stored = "it is read more than once
// COUNT-1: stored = "it is a result"
// COUNT-1: prim.exp
"tfn.func"() ({
^bb0(%x: !rows):
  %a = "prim.exp"(%x) : (!rows) -> !rows
  %s = "prim.reduce"(%a) {axes = [1], combine = "add"} : (!rows) -> !col
  %b = "prim.view"(%s) {index = [#tfn.dim<"i0">], shape = [64, 32]} : (!col) -> !rows
  %y = "prim.div"(%a, %b) : (!rows, !rows) -> !rows
  "tfn.return"(%y) : (!rows) -> ()
}) : () -> ()

// ----- nothing moves into a loop
// CHECK: prim.exp
// CHECK: stored = "it is read inside a loop
// CHECK: prim.while
// COUNT-1: prim.exp
"tfn.func"() ({
^bb0(%c: !b, %x: !v):
  %a = "prim.exp"(%x) : (!v) -> !v
  %r = "prim.while"(%x) ({
  ^bb0(%y: !v):
    "prim.condition"(%c) : (!b) -> ()
    %z = "prim.add"(%y, %a) : (!v, !v) -> !v
    "prim.yield"(%z) : (!v) -> ()
  }) : (!v) -> !v
  "tfn.return"(%r) : (!v) -> ()
}) : () -> ()

// ----- a reshape and a contiguous slice need no kernel
// UNCHANGED
"tfn.func"() ({
^bb0(%x: !m):
  %a = "prim.reshape"(%x) {shape = [16]} : (!m) -> tensor<16xf32>
  %b = "prim.view"(%a) {index = [#tfn.dim<"i0 + 3">], shape = [4]} : (tensor<16xf32>) -> !v
  "tfn.return"(%b) : (!v) -> ()
}) : () -> ()

// ----- padding is stored if windows over one channel read it
// COUNT-2: prim.fusion
// CHECK: stored = "it is padded for windows over few channels
"tfn.func"() ({
^bb0(%x: tensor<100xf32>, %z: tensor<f32>):
  %p = "prim.pad"(%x, %z) {low = [4], shape = [108]} : (tensor<100xf32>, tensor<f32>) -> tensor<108xf32>
  %w = "prim.view"(%p) {index = [#tfn.dim<"i0 + i1">], shape = [100, 9]} : (tensor<108xf32>) -> tensor<100x9xf32>
  %y = "prim.reduce"(%w) {axes = [1], combine = "add"} : (tensor<100x9xf32>) -> tensor<100xf32>
  "tfn.return"(%y) : (tensor<100xf32>) -> ()
}) : () -> ()

// ----- but not under windows over many
// COUNT-1: prim.fusion
"tfn.func"() ({
^bb0(%x: tensor<100x8xf32>, %z: tensor<f32>):
  %p = "prim.pad"(%x, %z) {low = [4, 0], shape = [108, 8]} : (tensor<100x8xf32>, tensor<f32>) -> tensor<108x8xf32>
  %w = "prim.view"(%p) {index = [#tfn.dim<"i0 + i1">, #tfn.dim<"i2">], shape = [100, 9, 8]} : (tensor<108x8xf32>) -> tensor<100x9x8xf32>
  %y = "prim.reduce"(%w) {axes = [1], combine = "add"} : (tensor<100x9x8xf32>) -> tensor<100x8xf32>
  "tfn.return"(%y) : (tensor<100x8xf32>) -> ()
}) : () -> ()

// ----- panels whose lanes lie apart are not read in place
// COUNT-2: prim.fusion
"tfn.func"() ({
^bb0(%x: tensor<6x5xf32>, %y: tensor<5x16x2xf32>):
  %p = "prim.view"(%y) {index = [#tfn.dim<"i1">, #tfn.dim<"i2">, #tfn.dim<"i0">], shape = [2, 5, 16]} : (tensor<5x16x2xf32>) -> tensor<2x5x16xf32>
  %z = "prim.packed_contract"(%x, %p) {batch = 0, columns = 32, depth = 1, height = 6, strided_panels = true} : (tensor<6x5xf32>, tensor<2x5x16xf32>) -> tensor<6x32xf32>
  "tfn.return"(%z) : (tensor<6x32xf32>) -> ()
}) : () -> ()

// ----- an epilogue stays with its contraction, even if a transpose could compute it
// AFTER: pack
// CHECK: prim.packed_contract
// CHECK-NEXT: prim.exp
// CHECK: stored = "it is computed with the contraction before it
"tfn.func"() ({
^bb0(%x: tensor<64x64xf32>):
  %y = "prim.contract"(%x, %x) {batch = 0, depth = 1} : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %e = "prim.exp"(%y) : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %t = "prim.view"(%e) {index = [#tfn.dim<"i1">, #tfn.dim<"i0">], shape = [64, 64]} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  "tfn.return"(%t) : (tensor<64x64xf32>) -> ()
}) : () -> ()
