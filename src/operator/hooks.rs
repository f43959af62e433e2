//! Every admission hook, in the order in which the API server calls them.

use std::{collections::HashMap, sync::Arc};

use crate::{
    api::{Module, cluster_version::ClusterVersion, field_error},
    controllers::{
        cluster_version::{
            guard_hook::{GuardHook, HolderOf},
            validation::SpecHook,
        },
        subnets,
    },
    integrations::{cnpg, karmada, rancher},
    manifest::overrides::Overrides,
    webhook::{Hooks, offline::Input},
};

pub const MODULES: [Module; 5] =
    [Module::Subnets, Module::Releases, Module::Karmada, Module::Rancher, Module::Cnpg];

/// What the hooks read. The operator shares it with the controllers that fill it.
pub struct Caches {
    pub subnets: Arc<subnets::Shared>,
    pub holder_of: HolderOf,
    pub rancher: Arc<rancher::Shared>,
    pub cnpg: Arc<cnpg::Shared>,
    pub karmada: karmada::Settings,
    pub new_policy_id: fn() -> String,
}

impl Caches {
    /// As the operator would have them in a cluster that holds these objects.
    pub fn from_files(
        state: &[Input],
        namespace: String,
        subnets: subnets::Settings,
        karmada: karmada::Settings,
    ) -> Result<Self, String> {
        let mut releases = HashMap::new();
        for Input { origin, id, object } in
            state.iter().filter(|input| input.id.is(("mainstay.dev", "ClusterVersion")))
        {
            let release: ClusterVersion =
                field_error::parse(object).map_err(|errors| format!("{origin}: {id}: {errors}"))?;
            releases.insert(id.name().to_owned(), Overrides::new(&release.spec.overrides));
        }
        Ok(Self {
            subnets: subnets::offline::load(subnets, namespace, state)?.into(),
            holder_of: Arc::new(move |id, name| {
                releases.get(name).filter(|overrides| !overrides.is_unmanaged(id)).map(|_| name.into())
            }),
            rancher: Arc::new(rancher::Shared {
                state: rancher::cache::State::from_files(state).into(),
                ..Default::default()
            }),
            cnpg: Arc::new(cnpg::Shared {
                state: cnpg::cache::State::from_files(state).into(),
                ..Default::default()
            }),
            karmada,
            new_policy_id: karmada::random_id,
        })
    }

    pub fn hooks(&self, enabled: &[Module]) -> Hooks {
        let hooks_of = |module: &Module| -> Hooks {
            match module {
                Module::Subnets => subnets::hooks::all(&self.subnets),
                Module::Releases => vec![Arc::new(GuardHook(self.holder_of.clone())), Arc::new(SpecHook)],
                Module::Karmada => karmada::hooks(&self.karmada, self.new_policy_id),
                Module::Rancher => rancher::hooks::all(&self.rancher),
                Module::Cnpg => cnpg::hooks::all(&self.cnpg),
            }
        };
        let mut hooks: Hooks =
            MODULES.iter().filter(|module| enabled.contains(module)).flat_map(hooks_of).collect();
        hooks.sort_by_key(|hook| !hook.route().mutating);
        hooks
    }
}

#[cfg(test)]
mod tests;
