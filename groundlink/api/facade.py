"""The object that `groundlink.open` returns."""

from groundlink.api.auditing import Auditing
from groundlink.api.building import Building
from groundlink.api.change import Changing
from groundlink.api.damage_maps import DamageMapping
from groundlink.api.evaluating import Evaluating
from groundlink.api.events import Events
from groundlink.api.exporting import Exporting
from groundlink.api.history import History
from groundlink.api.importing import Importing
from groundlink.api.map_browsing import MapBrowsing
from groundlink.api.map_summaries import MapSummaries
from groundlink.api.matching import Matching
from groundlink.api.packing import Packing
from groundlink.api.recordings import Recordings
from groundlink.api.reporting import Reporting
from groundlink.api.reviewing import Reviewing
from groundlink.api.searching import Searching
from groundlink.api.teaching import Teaching
from groundlink.api.tracing import Tracing
from groundlink.api.withdrawing import Withdrawing


class FeatureStore(
    Packing,
    DamageMapping,
    Teaching,
    Reviewing,
    MapBrowsing,
    MapSummaries,
    Matching,
    Changing,
    Withdrawing,
    History,
    Auditing,
    Tracing,
    Importing,
    Recordings,
    Building,
    Evaluating,
    Reporting,
    Searching,
    Events,
    Exporting,
):
    """A store of evidence, with a method for each command.

    It holds nothing that needs closing, and each call sees the newest snapshot.
    """
