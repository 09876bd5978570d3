#origin = loc("model.py":3:1 to :9)
!matrix = tensor<2x3xf32>
module @tour attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["rows"=1]>
  func.func public @main(%x: !matrix {jax.arg_info = "x"} loc("x"), %n: tensor<i32>)
      -> (tensor<2xf32> {jax.result_info = "sums"}, !matrix, tensor<2x2xf32>, tensor<4xi32>) {
    %zero = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %row = stablehlo.constant dense<[[1.0, -2.0, 0x40400000]]> : tensor<1x3xf32>
    %0 = stablehlo.broadcast_in_dim %row, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<2x3xf32>
    %1 = stablehlo.multiply %x, %0 : tensor<2x3xf32> loc(#product)
    %2 = sdy.sharding_constraint %1 <@mesh, [{"rows"}, {}]> : tensor<2x3xf32>
    %3 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (!matrix, tensor<f32>) -> tensor<2xf32>
    %start = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %4:2 = stablehlo.while(%i = %start, %total = %x) : tensor<i32>, tensor<2x3xf32>
    cond {
      %more = stablehlo.compare LT, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %chosen = "stablehlo.case"(%i) ({
        %sum = stablehlo.add %total, %0 : tensor<2x3xf32>
        stablehlo.return %sum : tensor<2x3xf32>
      }, {
        %twice = func.call @double(%total) : (tensor<2x3xf32>) -> tensor<2x3xf32>
        stablehlo.return %twice : tensor<2x3xf32>
      }) : (tensor<i32>) -> tensor<2x3xf32>
      stablehlo.return %next, %chosen : tensor<i32>, tensor<2x3xf32>
    }
    %5 = stablehlo.dot_general %x, %1, contracting_dims = [1] x [1], precision = [DEFAULT, HIGHEST] : (!matrix, !matrix) -> tensor<2x2xf32>
    %table = stablehlo.constant dense<"0x05000000FFFFFFFF07000000"> : tensor<3xi32>
    %6 = stablehlo.slice %table [0:3:2] : (tensor<3xi32>) -> tensor<2xi32>
    %7 = stablehlo.pad %6, %n, low = [1], high = [0], interior = [1] : (tensor<2xi32>, tensor<i32>) -> tensor<4xi32>
    return %3, %4#1, %5, %7 : tensor<2xf32>, !matrix, tensor<2x2xf32>, tensor<4xi32>
  }
  func.func private @double(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %0 = "stablehlo.add"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    return %0 : tensor<2x3xf32>
  } loc(unknown)
}
#frame = loc(callsite("f"(#origin) at "caller.py":9:1))
#product = loc("jit(f)/mul"(#frame))
