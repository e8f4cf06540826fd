// AFTER: fuse,lower-loops
!m = tensor<4x4xf32>
!big = tensor<512x512xf32>

// ----- a large transpose goes through tiles
// CHECK: loop.scratch
// CHECK-NEXT: "loop.transpose"(%arg1
// CHECK: loop.store
"tfn.func"() ({
^bb0(%x: !big):
  %y = "prim.view"(%x) {index = [#tfn.dim<"i1">, #tfn.dim<"i0">], shape = [512, 512]} : (!big) -> !big
  "tfn.return"(%y) : (!big) -> ()
}) : () -> ()

// ----- not a small one
// UNCHANGED
"tfn.func"() ({
^bb0(%x: !m):
  %y = "prim.view"(%x) {index = [#tfn.dim<"i1">, #tfn.dim<"i0">], shape = [4, 4]} : (!m) -> !m
  "tfn.return"(%y) : (!m) -> ()
}) : () -> ()

// ----- nor what is read in order
// UNCHANGED
"tfn.func"() ({
^bb0(%x: !big):
  %y = "prim.exp"(%x) : (!big) -> !big
  "tfn.return"(%y) : (!big) -> ()
}) : () -> ()

// ----- the last tile of an unknown size is cut short
// CHECK: "loop.transpose"{{.*}}length =
"tfn.func"() ({
^bb0(%x: tensor<512x?xf32, {dims = ["s0"]}>):
  %y = "prim.view"(%x) {index = [#tfn.dim<"i1">, #tfn.dim<"i0">], shape = [#tfn.dim<"s0">, 512]} : (tensor<512x?xf32, {dims = ["s0"]}>) -> tensor<?x512xf32, {dims = ["s0"]}>
  "tfn.return"(%y) : (tensor<?x512xf32, {dims = ["s0"]}>) -> ()
}) {defines = ["s0"]} : () -> ()
