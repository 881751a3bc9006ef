//! Tables and paragraphs of a fixed width.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Row, Table, Width, presets};

pub const WIDTH: usize = 100;

/// Names come from the program, and must not be able to move the cursor or recolour the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| match letter {
            '\n' | '\t' => ' ',
            _ if letter.is_control() => '\u{fffd}',
            _ => letter,
        })
        .collect()
}

/// At most `width` characters.
pub fn abridge(text: &str, width: usize) -> String {
    printable(&wavetap_model::units::abridged(text, width))
}

/// The names are cut to fit, but no further than they can still be told apart.
pub fn table(source: &crate::table::Table) -> String {
    let figure_width = |(column, heading): (usize, &&str)| {
        source.rows.iter().map(|row| row[column + 1].text.len()).fold(heading.len(), usize::max).max(8) + 2
    };
    let widths: Vec<_> = source.headings.iter().enumerate().map(figure_width).collect();
    let name_width = WIDTH.saturating_sub(widths.iter().sum()).max(40);

    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header([source.title.as_str()].iter().chain(&source.headings));
    for cells in &source.rows {
        let name = format!("  {}", abridge(&cells[0].text, name_width - 2));
        let mut row = Row::from([&name].into_iter().chain(cells[1..].iter().map(|cell| &cell.text)));
        row.max_height(1);
        table.add_row(row);
    }
    for (column, width) in table.column_iter_mut().zip([name_width].into_iter().chain(widths)) {
        let alignment = if column.index == 0 { CellAlignment::Left } else { CellAlignment::Right };
        column.set_padding((0, 0)).set_constraint(ColumnConstraint::Absolute(Width::Fixed(width as u16)));
        column.set_cell_alignment(alignment);
    }
    table.trim_fmt()
}

/// Wraps `text` beside `label`.
pub fn paragraph(label: &str, text: &str) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16);
    table.add_row([label.into(), abridge(text, 8 * WIDTH)].into_iter().filter(|cell| !cell.is_empty()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 0)));
    table.set_constraints((!label.is_empty()).then_some(ColumnConstraint::ContentWidth));
    table.trim_fmt()
}
