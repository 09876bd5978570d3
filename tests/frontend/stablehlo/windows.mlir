func.func @main(%x: tensor<1x6x2xf32>, %at: tensor<3x1xi32>) -> (tensor<1x3x2xf32>, tensor<1x2x2xf32>, tensor<6x2xf32>, tensor<2x2xi32>) {
  %kernel = stablehlo.constant dense<[[[1.0, 2.0], [3.0, 4.0]], [[-1.0, 0.0], [0.0, 1.0]]]> : tensor<2x2x2xf32>
  %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[1, 0]], rhs_dilate = [2], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x6x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %1 = "stablehlo.reduce_window"(%x, %least) <{padding = dense<0> : tensor<3x2xi64>, window_dimensions = array<i64: 1, 3, 1>, window_strides = array<i64: 1, 3, 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %larger = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %larger : tensor<f32>
  }) : (tensor<1x6x2xf32>, tensor<f32>) -> tensor<1x2x2xf32>
  %2 = stablehlo.reshape %x : (tensor<1x6x2xf32>) -> tensor<6x2xf32>
  %3 = "stablehlo.gather"(%2, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>}> : (tensor<6x2xf32>, tensor<3x1xi32>) -> tensor<3x2xf32>
  %4 = "stablehlo.scatter"(%2, %at, %3) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<6x2xf32>, tensor<3x1xi32>, tensor<3x2xf32>) -> tensor<6x2xf32>
  %5 = stablehlo.transpose %2, dims = [1, 0] : (tensor<6x2xf32>) -> tensor<2x6xf32>
  %values, %indices = chlo.top_k(%5, k = 2) : tensor<2x6xf32> -> (tensor<2x2xf32>, tensor<2x2xi32>)
  return %0, %1, %4, %indices : tensor<1x3x2xf32>, tensor<1x2x2xf32>, tensor<6x2xf32>, tensor<2x2xi32>
}
