//! Matrix products, and convolutions as products with a row for each position.

use anyhow::Result;

use super::{
    index::{self, Operand, Window},
    task::{BUSY_BLOCKS, THREADS, Task, WARP, WARPS},
};
use crate::graph::{Graph, Node, Value};

const MAX_TILE_ROWS: usize = 16;
/// Weights that a thread holds at once.
const MAX_SHARE: usize = 64;
/// Multiply-adds from which tensor cores pay for their longer way to the first result.
const LEAST_TILED_PRODUCTS: usize = 1 << 25;
/// With fewer tiles, most of the GPU would idle.
const LEAST_TILES: usize = 64;
/// Past this, plain arithmetic is the greater loss.
const MAX_PLAIN_PRODUCTS: usize = 1 << 29;
/// The words of a tile's row.
const TILE_WORDS: usize = 32;

/// The second operand is [depth, columns].
struct Product {
    operands: Vec<Operand>,
    rows: usize,
    depth: usize,
    columns: usize,
    /// Statements that return the first factor at `row` and `depth + step`, and that write `sum`. A
    /// step is less than 4, and is 0 unless the depth is a multiple of 4.
    read: String,
    store: String,
    /// Whether it is the rows that lie next to each other in memory.
    by_rows: bool,
}

impl Product {
    fn task(self, graph: &Graph, has_tensor_cores: bool) -> Option<Task> {
        let Self { operands, rows, depth, columns, read, store, by_rows } = self;
        let products = rows * depth * columns.next_multiple_of(WARP);
        let (height, width, across) = tile(rows, columns);
        let tiles = rows.div_ceil(height) * columns.div_ceil(width);
        let is_large = products > MAX_PLAIN_PRODUCTS;
        let (call, [height, width], scratch_values) = if has_tensor_cores
            && (is_large || (products >= LEAST_TILED_PRODUCTS && tiles >= LEAST_TILES))
        {
            let call =
                format!("tiled_product<{rows}, {depth}, {columns}, {height}, {width}, {across}, {by_rows}>");
            (call, [height, width], (height + width) * TILE_WORDS)
        } else if is_large {
            return None;
        } else {
            let height =
                (rows * columns.div_ceil(WARP)).div_ceil(BUSY_BLOCKS).next_power_of_two().min(MAX_TILE_ROWS);
            let share = depth.div_ceil(WARPS * depth.div_ceil(WARPS * MAX_SHARE)).next_multiple_of(4);
            let call = format!("product<{rows}, {depth}, {columns}, {height}, {share}>");
            (call, [height, WARP], height * THREADS.max(share * WARPS))
        };
        let body = format!(
            "{call}(block, scratch,
                [&](uint row, uint depth, uint step) {{ {read} }},
                [&](uint depth, uint column) {{ return a1(depth, column); }},
                [&](uint row, uint column, float sum) {{ {store} }});"
        );
        let panels = columns.div_ceil(width);
        let rereads = (panels * rows * depth - 1) / graph[operands[0].id].count();
        Some(Task {
            operands,
            body,
            blocks: panels * rows.div_ceil(height),
            scratch_values,
            rereads,
            earlier: None,
        })
    }
}

/// The height and width of the largest tile that keeps the GPU busy, and its warps side by side.
fn tile(rows: usize, columns: usize) -> (usize, usize, usize) {
    let choices: &[_] = match columns {
        ..=16 => &[(128, 16, 1)],
        17..=32 => &[(128, 32, 1)],
        33..=64 => &[(128, 64, 2), (64, 64, 2), (32, 64, 4)],
        _ => &[(64, 128, 4), (64, 64, 2), (32, 64, 4)],
    };
    let is_busy =
        |&&(height, width, _): &&_| rows.div_ceil(height) * columns.div_ceil(width) >= BUSY_BLOCKS / 4;
    *choices.iter().find(is_busy).unwrap_or(&choices[choices.len() - 1])
}

pub fn matmul(graph: &Graph, node: &Node, has_tensor_cores: bool) -> Result<Option<Task>> {
    let (left, right) = (node.input(0)?, node.input(1)?);
    let [depth, columns] = graph[right].shape[..] else { return Ok(None) };
    let rows = graph[left].count() / depth;
    let product = Product {
        operands: vec![Operand::as_shape(left, &[rows, depth]), Operand::of(graph, right)],
        rows,
        depth,
        columns,
        read: "return a0(row, depth + step);".into(),
        store: format!("out[row * {columns}u + column] = sum;"),
        by_rows: false,
    };
    Ok(product.task(graph, has_tensor_cores))
}

/// Also a transposed one.
pub fn convolution(graph: &mut Graph, node: &Node, has_tensor_cores: bool) -> Result<Option<Task>> {
    let (weights, to) = (&graph[node.input(1)?], &graph[node.output()?]);
    let (channels, filters) = (graph[node.input(0)?].shape[1], to.shape[1]);
    let (rows, depth) = (to.count() / filters, weights.count() / filters);
    let place = index::spread("row", &[&to.shape[..1], &to.shape[2..]].concat());
    let (Some(Window { statements, source }), Some(values), 1) = (
        Window::of(graph, node, &place[1..], "tap")?,
        &weights.constant,
        node.op.get_attr_opt("group")?.unwrap_or(1),
    ) else {
        return Ok(None);
    };
    let (is_transposed, positions) = (node.kind() != "Conv", rows / to.shape[0]);
    // Most of a transposed one's taps fall between the inputs, which cuDNN skips.
    if (is_transposed || std::env::var("XCUDNN").is_ok()) && rows * depth * filters > MAX_PLAIN_PRODUCTS {
        return Ok(None);
    }
    // A tap's channels follow each other, so that a run of them shares its place in the window.
    let by_depth = (**values).clone().into_shape(&[weights.shape[0], weights.shape[1], depth / channels])?;
    let by_depth = by_depth.permute_axes(if is_transposed { &[2, 0, 1] } else { &[2, 1, 0] })?;
    let by_depth =
        Value { shape: by_depth.shape().to_vec(), constant: Some(by_depth.into()), ..weights.clone() };
    let mut operands: Vec<_> = node.given_inputs().map(|id| Operand::of(graph, id)).collect();
    operands[1] = Operand::as_shape(graph.add_value(by_depth), &[depth, filters]);
    let join = if channels.is_multiple_of(4) { "" } else { "depth += step; step = 0;" };
    let read = format!(
        "{join} const uint tap = depth / {channels}u; {statements}
        const float value = a0({}, depth % {channels}u + step, {});
        return inside ? value : 0.f;",
        place[0],
        source.join(", ")
    );
    let bias = node.optional_input(2).map_or("", |_| " + a2(column)");
    let store = format!(
        "out[(row / {positions}u * {filters}u + column) * {positions}u + row % {positions}u] = sum{bias};"
    );
    Ok(Product { operands, rows, depth, columns: filters, read, store, by_rows: true }
        .task(graph, has_tensor_cores))
}
