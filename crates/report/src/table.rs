//! A table that any format can show. Its first column is a name, and the others are figures.

use wavetap_model::units;

#[derive(Default)]
pub struct Cell {
    pub text: String,
    /// To sort by.
    pub value: Option<f64>,
    /// More about a name, for formats with the room.
    pub detail: String,
    /// From 0 to 1, for a bar.
    pub share: Option<f64>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Cell {
        Cell { text: text.into(), ..Cell::default() }
    }

    pub fn figure(text: String, value: f64) -> Cell {
        Cell { text, value: Some(value), ..Cell::default() }
    }

    pub fn count(number: u64) -> Cell {
        Cell::figure(units::count(number), number as f64)
    }

    pub fn duration(nanoseconds: u64) -> Cell {
        Cell::figure(units::duration(nanoseconds), nanoseconds as f64)
    }

    pub fn bytes(count: u64) -> Cell {
        Cell::figure(units::bytes(count), count as f64)
    }

    pub fn share(part: u64, whole: u64) -> Cell {
        let share = part as f64 / whole.max(1) as f64;
        Cell { share: Some(share), ..Cell::figure(units::percent(part, whole), share) }
    }

    pub fn unknown() -> Cell {
        Cell::figure("-".into(), 0.0)
    }

    pub fn unless(self, is_unknown: bool) -> Cell {
        if is_unknown { Cell::unknown() } else { self }
    }
}

pub struct Table {
    pub title: String,
    /// Of the figures.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// The first `limit` of `items`, or `None` if there are none.
    pub fn new<T>(
        title: &str,
        headings: &[&'static str],
        items: impl IntoIterator<Item = T>,
        limit: usize,
        row: impl Fn(T) -> Vec<Cell>,
    ) -> Option<Table> {
        let mut items = items.into_iter();
        let mut rows: Vec<_> = items.by_ref().take(limit).map(row).collect();
        rows.iter_mut().filter(|row| row[0].text.is_empty()).for_each(|row| row[0].text = "(no name)".into());
        let all = rows.len() + items.count();
        let title = if all > limit {
            format!("{title} (top {limit} of {})", units::count(all as u64))
        } else {
            title.into()
        };
        (all > 0).then(|| Table { title, headings: headings.into(), rows })
    }
}
