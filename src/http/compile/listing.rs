//! Keeps a registry's limiters in step with the meters that a file names.

use std::collections::BTreeSet;

use crate::Policy;
use crate::backend::{Backend, Engine};
use crate::model::pairing::pair;
use crate::rules::description::{Caps, Description};
use crate::rules::meters::MeterDescription;

/// A limiter that a file has made a meter.
#[derive(Clone)]
pub(crate) struct Listed {
    pub(crate) engine: Engine,
    /// The policy that the file gave it, by which the next file knows it.
    pub(crate) policy: Policy,
    caps: Caps,
    /// False if code had added it before a file named it.
    is_from_file: bool,
}

/// What it takes to go from a resource's old meters to its new ones.
pub(crate) struct Change {
    /// Each new meter, with the old meter whose usage it keeps.
    meters: Vec<(MeterDescription, Option<Listed>)>,
    pub(crate) dropped: Vec<Listed>,
}

impl Change {
    /// `old` is `None` if no earlier file had the resource. Limiters that have its names are then taken over.
    pub(crate) fn new(
        backend: &Backend,
        rule: &Description,
        old: Option<Vec<Listed>>,
        names: &BTreeSet<String>,
    ) -> Self {
        let wanted = rule.meters(|name| names.contains(name));
        let take_over = |meter: &MeterDescription| {
            let engine = backend.find(&meter.name)?;
            Some(Listed {
                policy: engine.policy(),
                engine,
                caps: Caps::default(),
                is_from_file: false,
            })
        };
        let mut old = old.unwrap_or_else(|| wanted.iter().filter_map(take_over).collect());
        // Code may have removed one from the registry since.
        old.retain(|listed| {
            backend
                .find(listed.engine.name())
                .is_some_and(|found| found.id() == listed.engine.id())
        });

        let old_policies = Vec::from_iter(old.iter().map(|listed| listed.policy.clone()));
        let partners = pair(
            &old_policies,
            &Vec::from_iter(wanted.iter().map(|meter| meter.policy.clone())),
        );
        let mut old = Vec::from_iter(old.into_iter().map(Some));
        let mut meters = Vec::from_iter(
            wanted
                .into_iter()
                .zip(partners.into_iter().map(|partner| old[partner?].take())),
        );
        // One that changes its strategy starts afresh, but keeps its handles and statistics.
        let mut left = Vec::from_iter(old.into_iter().flatten());
        for (meter, partner) in meters.iter_mut().filter(|(_, partner)| partner.is_none()) {
            let namesake = left
                .iter()
                .position(|listed| listed.engine.name() == meter.name);
            *partner = namesake
                .or(left.len().checked_sub(1))
                .map(|place| left.remove(place));
        }
        Self {
            meters,
            dropped: left,
        }
    }

    /// The limiters that get another name.
    pub(crate) fn moves(&self) -> impl Iterator<Item = (&Engine, &str)> {
        let paired = self
            .meters
            .iter()
            .filter_map(|(meter, partner)| Some((&partner.as_ref()?.engine, &*meter.name)));
        paired.filter(|(engine, name)| engine.name() != *name)
    }

    /// Lists the limiters that are new, once all have been renamed. The others keep their policies for now.
    pub(crate) fn list(self, backend: &Backend, rule: &Description) -> Option<Vec<Listed>> {
        let list = |(meter, partner): (MeterDescription, Option<Listed>)| {
            let (engine, earlier, is_from_file) = match partner {
                Some(old) => (old.engine, old.caps, old.is_from_file),
                None => {
                    backend.add(&meter.name, meter.policy.clone(), |engine| {
                        engine.set_caps(rule.caps, Caps::default())
                    });
                    (backend.find(&meter.name)?, Caps::default(), true)
                }
            };
            engine.set_caps(rule.caps, earlier);
            backend.set_when_down(&engine, rule.when_down);
            Some(Listed {
                engine,
                policy: meter.policy,
                caps: rule.caps,
                is_from_file,
            })
        };
        self.meters.into_iter().map(list).collect()
    }
}

impl Listed {
    /// Takes a meter that no file names any more out of the registry, unless code had put it there.
    pub(crate) fn withdraw(&self, backend: &Backend) {
        self.engine.drop_from_resource();
        let is_listed = backend
            .find(self.engine.name())
            .is_some_and(|found| found.id() == self.engine.id());
        match self.is_from_file {
            true if is_listed => backend.remove(self.engine.name()),
            _ => self.engine.set_caps(Caps::default(), self.caps),
        }
    }
}
