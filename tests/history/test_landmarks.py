"""A text is found inside another by its landmarks, wherever it stands."""

from hypothesis import assume, given
from hypothesis import strategies as st

from runbrake.history.landmarks import MAX_LANDMARKS, Landmarks, Scale

SCALE = Scale(window=5, key_length=4)
CHARACTERS = st.sampled_from("ab z]^\\-\0\n語\ud800\U0010ffff")


@given(st.text(CHARACTERS, max_size=20), st.text(CHARACTERS, min_size=9, max_size=9), st.text(CHARACTERS, max_size=20))
def test_a_shared_text_has_a_landmark_at_the_same_place_in_both(before, shared, after):
    assume(len(set(shared)) > 1)  # padding is passed over
    alone = Landmarks(shared, SCALE)
    landmark = alone.of_window(0)

    assert len(before) + landmark in Landmarks(before + shared + after, SCALE).by_key()[alone.key(landmark)]


def test_a_text_that_repeats_itself_has_a_bounded_number():
    assert sum(map(len, Landmarks("ab" * 100_000, SCALE).by_key().values())) == MAX_LANDMARKS
