"""What `push` must know of the API."""

UPDATE_PATH, OFFER_HEADER = "/api/update", "Edgecil-Offer"
