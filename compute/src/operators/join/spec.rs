//! What to join.

use crate::Expr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinKind {
    Inner,
    LeftOuter,
    /// A left outer join in which a second match is error 1242: a subquery used as a value.
    Scalar,
    /// The left rows whose test is TRUE. The test is whether a right row matches; with
    /// [`Join::membership`], it is the OR of that over the rows that match.
    Semi,
    /// The left rows whose test is FALSE.
    Anti,
    /// Every left row, with its test as one more column: TRUE, FALSE or NULL.
    Mark,
}

impl JoinKind {
    /// Whether the result has the right side's columns.
    pub fn pairs_rows(self) -> bool {
        matches!(self, Self::Inner | Self::LeftOuter | Self::Scalar)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinSide {
    Left,
    Right,
}

/// Two expressions of one representation (see [`Expr::comparable`]) that must be equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JoinKey {
    /// Over the left input.
    pub left: Expr,
    /// Over the right input alone.
    pub right: Expr,
    /// Whether NULL equals NULL.
    pub null_safe: bool,
}

/// Two rows match when all their keys are equal and the condition is true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// Over the left columns and then the right ones.
    pub condition: Option<Expr>,
    /// The three-valued comparison of IN or ANY, over the same columns. Equalities are hashed.
    pub membership: Option<Expr>,
    /// The side to keep in memory. See [`Join::build_side`].
    pub build: JoinSide,
    /// The output must keep the order of the probe side, so nothing may spill.
    pub keeps_order: bool,
    /// Positions in the left columns followed by the right ones, or for `Mark` by the test.
    pub output: Vec<usize>,
}

impl Join {
    /// The side that is really kept: some joins must see all of a left row's matches at once.
    pub fn build_side(&self) -> JoinSide {
        let is_three_valued = self.membership.is_some() && self.kind != JoinKind::Semi;
        if is_three_valued || self.kind == JoinKind::Scalar { JoinSide::Right } else { self.build }
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let keys = self.keys.iter_mut().flat_map(|key| [&mut key.left, &mut key.right]);
        keys.chain(&mut self.condition).chain(&mut self.membership)
    }
}
