//! The rank of a process as rocprofv3 finds it, and the choice of ranks to record.

use anyhow::{Context, Result, bail, ensure};

use super::Options;

/// A rank's variable and that of their number. The first pair that is set counts.
const VARIABLES: [[&str; 2]; 9] = [
    ["PBS_NODENUM", "PBS_O_TASKNUM"],
    ["SLURM_PROCID", "SLURM_NTASKS"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MPI_RANKID", "MPI_NRANKS"],
    ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["MPI_RANK", "MPI_SIZE"],
    ["RANK", "WORLD_SIZE"],
];

pub struct Ranks(Vec<[String; 2]>);

impl Ranks {
    pub fn new(options: &Options) -> Result<Ranks> {
        match (&options.mpi_world_rank_variable, &options.mpi_world_size_variable) {
            (None, None) => Ok(Ranks(VARIABLES.map(|pair| pair.map(String::from)).into())),
            (Some(rank), Some(size)) => {
                for name in [rank, size] {
                    let is_name = !name.is_empty()
                        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
                    ensure!(is_name, "{name:?} is no variable's name. Give the name without $");
                }
                Ok(Ranks(vec![[rank.clone(), size.clone()]]))
            }
            _ => bail!("give both --mpi-world-rank-variable and --mpi-world-size-variable, or neither"),
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = String> {
        self.0.iter().flatten().cloned()
    }

    /// The rank and the number of ranks.
    pub fn find(&self, variable: impl Fn(&str) -> Option<String>) -> [Option<u32>; 2] {
        let numbers = |pair: &[String; 2]| pair.each_ref().map(|name| variable(name)?.trim().parse().ok());
        let found: Vec<_> = self.0.iter().map(numbers).collect();
        let own_size = found.iter().find_map(|[rank, size]| rank.map(|_| *size)).flatten();
        [found.iter().find_map(|[rank, _]| *rank), own_size.or(found.iter().find_map(|[_, size]| *size))]
    }

    pub fn own(&self) -> [Option<u32>; 2] {
        self.find(|name| std::env::var(name).ok())
    }

    /// Whether one launcher alone has given this process a rank.
    pub fn is_sure(&self) -> bool {
        self.0.iter().filter(|[rank, _]| std::env::var_os(rank).is_some()).count() == 1
    }

    /// A process that is no rank is recorded.
    pub fn is_chosen(&self, list: Option<&str>) -> Result<bool> {
        list.map_or(Ok(true), |list| is_listed(list, self.own()))
    }
}

fn is_listed(list: &str, [rank, size]: [Option<u32>; 2]) -> Result<bool> {
    let mut chosen = rank.is_none();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.trim().parse::<u32>().ok().zip(last.trim().parse::<u32>().ok());
        let (first, last) = range.filter(|(first, last)| first <= last).with_context(|| {
            format!("--profile-mpi-ranks has {part:?}. Give ranks and rising ranges, such as 0-3,8")
        })?;
        if let Some(size) = size.filter(|size| last >= *size) {
            bail!("--profile-mpi-ranks has rank {last}, but there are {size} ranks, counted from 0");
        }
        chosen |= rank.is_some_and(|rank| (first..=last).contains(&rank));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_list_chooses_its_ranks(ranges in prop::collection::vec((0u32..20, 0u32..4), 1..5), rank in 0u32..24) {
            let spell = |&(first, more): &(u32, u32)| {
                if more == 0 { first.to_string() } else { format!("{first}-{}", first + more) }
            };
            let list = ranges.iter().map(spell).collect::<Vec<_>>().join(", ");
            let expected = ranges.iter().any(|(first, more)| (*first..=first + more).contains(&rank));
            prop_assert_eq!(is_listed(&list, [Some(rank), Some(24)]).unwrap(), expected);
        }
    }
}
