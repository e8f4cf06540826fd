// AFTER: fuse,lower-loops

// ----- sliding windows are unrolled, several at a time
// CHECK: loop.store
// CHECK: loop.store
// COUNT-0: kind = "max"
"tfn.func"() ({
^bb0(%x: tensor<130x130x64xf32>):
  %a = "prim.view"(%x) {index = [#tfn.dim<"i0 + i3">, #tfn.dim<"i1 + i4">, #tfn.dim<"i2">], shape = [128, 128, 64, 3, 3]} : (tensor<130x130x64xf32>) -> tensor<128x128x64x3x3xf32>
  %y = "prim.reduce"(%a) {axes = [3, 4], combine = "max"} : (tensor<128x128x64x3x3xf32>) -> tensor<128x128x64xf32>
  "tfn.return"(%y) : (tensor<128x128x64xf32>) -> ()
}) : () -> ()

// ----- also beside a reduction that has been merged with them
// AFTER: fuse,lower-loops,merge-loops
// COUNT-1: loop.kernel
// COUNT-0: kind = "max"
"tfn.func"() ({
^bb0(%x: tensor<130x130x64xf32>):
  %a = "prim.view"(%x) {index = [#tfn.dim<"i0 + i3">, #tfn.dim<"i1 + i4">, #tfn.dim<"i2">], shape = [128, 128, 64, 3, 3]} : (tensor<130x130x64xf32>) -> tensor<128x128x64x3x3xf32>
  %y = "prim.reduce"(%a) {axes = [3, 4], combine = "max"} : (tensor<128x128x64x3x3xf32>) -> tensor<128x128x64xf32>
  %s = "prim.reduce"(%y) {axes = [1], combine = "add"} : (tensor<128x128x64xf32>) -> tensor<128x64xf32>
  "tfn.return"(%y, %s) : (tensor<128x128x64xf32>, tensor<128x64xf32>) -> ()
}) : () -> ()

// ----- not in a small kernel
// UNCHANGED
"tfn.func"() ({
^bb0(%x: tensor<6x6x64xf32>):
  %a = "prim.view"(%x) {index = [#tfn.dim<"i0 + i3">, #tfn.dim<"i1 + i4">, #tfn.dim<"i2">], shape = [4, 4, 64, 3, 3]} : (tensor<6x6x64xf32>) -> tensor<4x4x64x3x3xf32>
  %y = "prim.reduce"(%a) {axes = [3, 4], combine = "max"} : (tensor<4x4x64x3x3xf32>) -> tensor<4x4x64xf32>
  "tfn.return"(%y) : (tensor<4x4x64xf32>) -> ()
}) : () -> ()

// ----- not windows that share nothing
// UNCHANGED
"tfn.func"() ({
^bb0(%x: tensor<384x384x64xf32>):
  %a = "prim.view"(%x) {index = [#tfn.dim<"3*i0 + i3">, #tfn.dim<"3*i1 + i4">, #tfn.dim<"i2">], shape = [128, 128, 64, 3, 3]} : (tensor<384x384x64xf32>) -> tensor<128x128x64x3x3xf32>
  %y = "prim.reduce"(%a) {axes = [3, 4], combine = "max"} : (tensor<128x128x64x3x3xf32>) -> tensor<128x128x64xf32>
  "tfn.return"(%y) : (tensor<128x128x64xf32>) -> ()
}) : () -> ()

// ----- a row of unknown length keeps a plain loop, for when it is short
// COUNT-5: loop.store
// COUNT-2: kind = "max"
"tfn.func"() ({
^bb0(%x: tensor<130x?x64xf32, {dims = ["s0"]}>):
  %a = "prim.view"(%x) {index = [#tfn.dim<"i0 + i3">, #tfn.dim<"i1 + i4">, #tfn.dim<"i2">], shape = [128, #tfn.dim<"s0 - 2">, 64, 3, 3]} : (tensor<130x?x64xf32, {dims = ["s0"]}>) -> tensor<128x?x64x3x3xf32, {dims = ["s0 - 2"]}>
  %y = "prim.reduce"(%a) {axes = [3, 4], combine = "max"} : (tensor<128x?x64x3x3xf32, {dims = ["s0 - 2"]}>) -> tensor<128x?x64xf32, {dims = ["s0 - 2"]}>
  "tfn.return"(%y) : (tensor<128x?x64xf32, {dims = ["s0 - 2"]}>) -> ()
}) {defines = ["s0"]} : () -> ()
