//! Paths merged by their labels. Nothing here recurses, since stacks can be very deep.

use std::hash::Hash;

use foldhash::HashMap;

pub struct Node<L, V> {
    pub parent: Option<usize>,
    pub depth: usize,
    pub label: L,
    pub value: V,
}

/// A parent always comes before its children.
pub struct Tree<L, V> {
    pub nodes: Vec<Node<L, V>>,
    places: HashMap<(Option<usize>, L), usize>,
}

impl<L, V> Default for Tree<L, V> {
    fn default() -> Self {
        Tree { nodes: Vec::new(), places: HashMap::default() }
    }
}

impl<L: Clone + Eq + Hash, V: Default> Tree<L, V> {
    pub fn child(&mut self, parent: Option<usize>, label: L) -> usize {
        *self.places.entry((parent, label.clone())).or_insert_with(|| {
            let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
            self.nodes.push(Node { parent, depth, label, value: V::default() });
            self.nodes.len() - 1
        })
    }

    pub fn find(&self, parent: Option<usize>, label: L) -> Option<usize> {
        self.places.get(&(parent, label)).copied()
    }

    /// For each node, the sum over it and all below it.
    pub fn totals(&self, own: impl Fn(&V) -> u64) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| own(&node.value)).collect();
        for (place, node) in self.nodes.iter().enumerate().rev() {
            node.parent
                .into_iter()
                .for_each(|parent| totals[parent] = totals[parent].saturating_add(totals[place]));
        }
        totals
    }

    /// Depth first and the largest first, without the nodes whose total is under `least`.
    pub fn in_order(&self, totals: &[u64], least: u64) -> Vec<usize> {
        let mut shown: Vec<_> = (0..self.nodes.len()).filter(|place| totals[*place] >= least).collect();
        shown.sort_by_key(|place| (self.nodes[*place].parent, totals[*place], std::cmp::Reverse(*place)));
        let children = |parent| {
            let rest = &shown[shown.partition_point(|place| self.nodes[*place].parent < parent)..];
            &rest[..rest.partition_point(|place| self.nodes[*place].parent == parent)]
        };
        let (mut order, mut waiting) = (Vec::new(), children(None).to_vec());
        while let Some(place) = waiting.pop() {
            order.push(place);
            waiting.extend(children(Some(place)));
        }
        order
    }
}
