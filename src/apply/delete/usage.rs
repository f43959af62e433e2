//! Whether something still needs an object that is to go: itself, a right that it gives, or what it would take along.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    CONCURRENT_READS, Deleter,
    dependents::Dependents,
    keep_reason::KeepReason,
    live::Live,
    users::{self, Use, Users, referrers, referrers::Referrers},
};
use crate::{
    api::object_id::{ObjectId, SERVICE_ACCOUNT},
    k8s::error::ApiError,
};

impl Deleter {
    pub(super) async fn use_of(&self, id: &ObjectId) -> Result<Option<KeepReason>, ApiError> {
        if let Some(secret) = self.applier.operator.secret_renewed_by(id) {
            return self.use_by_pods(&secret).await;
        } else if !id.is_rbac() {
            return self.direct_use_of(id).await;
        }
        Ok(self.rights_in_use.get_or_try_init(|| self.find_rights_in_use()).await?.get(id).cloned())
    }

    /// The use of a dropped object or a Secret that would go with this one, unless its user would go too.
    pub(super) async fn use_of_dependents(
        &self,
        owner: &Live,
        secrets: Vec<&Live>,
    ) -> Result<Option<KeepReason>, ApiError> {
        let scope = owner.id.namespace();
        let owned = async { Dependents::above(&self.applier, scope, self.owned.clone()).await };
        let dropped = self.owned_dependents.get(scope, owned).await?;
        for dependent in dropped.of(&owner.uid).into_iter().chain(secrets) {
            let by_pods = self.use_by_pods(&dependent.id).await?;
            for reason in by_pods.into_iter().chain(self.uses_by_referrers(&dependent.id).await?) {
                let KeepReason::InUse(Use { user, .. }) = &reason else { return Ok(Some(reason)) };
                if *user == owner.id {
                    continue;
                }
                let live = self.read(user).await?.into_iter().collect();
                if Dependents::above(&self.applier, scope, live).await?.of(&owner.uid).is_empty() {
                    return Ok(Some(reason));
                }
            }
        }
        Ok(None)
    }

    async fn direct_use_of(&self, id: &ObjectId) -> Result<Option<KeepReason>, ApiError> {
        let Some(users) = self.users_around(id).await? else { return Ok(None) };
        if let Some(found) = users.of(id) {
            return Ok(Some(KeepReason::InUse(found)));
        } else if let Some(reason) = self.uses_by_referrers(id).await?.into_iter().next() {
            return Ok(Some(reason));
        }
        for account in users.idle_accounts_pulling_with(id) {
            if let Some(reason) = self.uses_by_referrers(account).await?.into_iter().next() {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    async fn use_by_pods(&self, id: &ObjectId) -> Result<Option<KeepReason>, ApiError> {
        Ok(self.users_around(id).await?.and_then(|users| users.of(id)).map(KeepReason::InUse))
    }

    /// `None` for a kind that nothing uses.
    async fn users_around(&self, id: &ObjectId) -> Result<Option<Arc<Users>>, ApiError> {
        if !users::is_usable(id.group_kind()) {
            return Ok(None);
        }
        let list = async {
            let deleted = self.deleted.lock().clone();
            Users::list(&self.applier.client, id.namespace(), self.forecast.as_deref(), deleted).await
        };
        self.users.get(id.namespace(), list).await.map(Some)
    }

    /// For after a step of deletions, which may have taken users away.
    pub fn forget_users(&self) {
        self.users.0.lock().clear();
    }

    async fn uses_by_referrers(&self, id: &ObjectId) -> Result<Vec<KeepReason>, ApiError> {
        if !referrers::can_name(id.group_kind()) {
            return Ok(Vec::new());
        }
        let list = || Referrers::list(&self.applier, self.forecast.as_deref());
        Ok(self.referrers.get_or_try_init(list).await?.of(id, &self.deleted.lock()))
    }

    /// The bindings and roles of a dropped account that is still in use. Rights that a release takes
    /// from an account which it keeps are revoked at once.
    async fn find_rights_in_use(&self) -> Result<HashMap<ObjectId, KeepReason>, ApiError> {
        let ids: Vec<ObjectId> = self.departing.iter().filter(|id| id.is(SERVICE_ACCOUNT)).cloned().collect();
        let uses = stream::iter(ids).map(|id| async move {
            Ok::<_, ApiError>(self.direct_use_of(&id).await?.map(|reason| (id, reason)))
        });
        let uses: Vec<Option<_>> = uses.buffered(CONCURRENT_READS).try_collect().await?;
        let accounts: HashMap<ObjectId, KeepReason> = uses.into_iter().flatten().collect();
        let mut rights = HashMap::new();
        if !accounts.is_empty() {
            for binding in self.read_departing(ObjectId::is_binding).await? {
                let Some(found) = binding.subjects.iter().find_map(|subject| accounts.get(subject)) else {
                    continue;
                };
                rights.extend(binding.role.into_iter().chain([binding.id]).map(|id| (id, found.clone())));
            }
        }
        Ok(rights)
    }
}
