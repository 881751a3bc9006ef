//! A host function's name without its return type, template arguments and parameters.

pub fn outline(demangled: &str) -> String {
    let name = demangled.replace("(anonymous namespace)::", "");
    // Rust's `<T as Trait>::method` and remarks have no other form.
    if name.starts_with(['<', '[']) || !name.contains(['(', '<']) {
        return name;
    }
    let (mut kept, mut depth, mut letters) = (String::new(), 0usize, name.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            _ if depth == 0 && kept.ends_with("operator") && !(letter.is_alphanumeric() || letter == '_') => {
                let rest = if "([".contains(letter) { ")]" } else { "<>=" };
                kept.push(letter);
                kept.extend(std::iter::from_fn(|| letters.next_if(|next| rest.contains(*next))));
            }
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(letter),
            _ => {}
        }
    }
    let is_qualifier = |word: &str| word.trim_end_matches(['*', '&']) == "const";
    let kept = kept.replace(" const::", "::");
    let words = kept.split(' ').enumerate().map(|(place, word)| match word {
        _ if place == 0 => word.into(),
        _ if is_qualifier(word) => word["const".len()..].into(),
        _ => format!(" {word}"),
    });
    let kept = words.collect::<String>().replace("operator ", "operator\u{a0}");
    kept.split(' ')
        .rfind(|word| word.contains(char::is_alphanumeric))
        .map_or(name, |word| word.replace('\u{a0}', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_is_left() {
        for (name, short) in [
            ("main", "main"),
            ("void at::native::add<float>(at::Tensor const&, int)", "at::native::add"),
            ("std::vector<int, std::allocator<int> >::size() const", "std::vector::size"),
            ("run(int)::{lambda(int)#1}::operator()(int) const", "run::{lambda#1}::operator()"),
            ("auto f::operator()<void (*)(int)>(int) const", "f::operator()"),
            ("void construct<int>(int*)", "construct"),
            ("A::f() const::{lambda()#1}::operator()() const", "A::f::{lambda#1}::operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("bool operator<(A const&, A const&)", "operator<"),
            ("<T as core::any::Any>::type_id", "<T as core::any::Any>::type_id"),
        ] {
            assert_eq!(outline(name), short);
        }
    }
}
