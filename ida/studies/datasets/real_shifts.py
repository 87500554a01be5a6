"""Six real shifts from fields far from Office, and a long tail: seeded samples of public data.

No one publishes the samples as archives, so they come from `data/raw` or a mirror. A domain that
ends in `-unknown` holds images of classes that its set lacks.
"""

from ida.studies.datasets.published import ImageSet

CREDITS = {
    "blood": "BCCD (MIT); Zheng, Wang, Wang and Liu, Micron 2018 (GPL-3.0)",
    "fish": "Fish4Knowledge, Boom, Huang, He and Fisher 2012 (no licence stated)",
    "fruit": "Fruits-360, Muresan and Oltean 2018 (MIT); "
    "Grocery Store, Klasson, Zhang and Kjellström 2019 (MIT)",
    "hands": "Sign Language Digits, by students of Ankara Ayranci Anadolu High School "
    "(Apache-2.0); the Massey University gesture set, Barczak et al. 2011 (no licence stated)",
    "signs": "GTSRB, Stallkamp et al. 2011; BelgiumTS, Timofte et al. 2009 (no licence stated)",
    "solar": "ELPV, Buerhop-Lutz et al. 2018 and Deitsch et al. 2019 (CC BY-NC-SA 4.0)",
    "steel": "NEU-DET, Song and Yan 2013 (no licence stated); "
    "X-SDD, Feng, Gao and Luo 2021 (Apache-2.0)",
}

_COUNTS_AND_DIGESTS = {
    "blood/bccd": (348, "5037617eb50aeee6619797d88fafd32234663fccdae3f7d099d04da80115d74c"),
    "blood/cellavision": (97, "ac9346fd76a1c9a9e660206159c857c5ac83285f2aaf2c5542042d5c4577d48d"),
    "blood/jtsc": (298, "c7762c31ba9ed856fcf5129e761fb5883940d7890db960d29d2c07ec1390f51c"),
    "fruit/store": (701, "e3a2ead5226c81d013827889cd7a71e40e577fa958df875897c6152f5cef7cd9"),
    "fruit/store-unknown": (
        175,
        "1ef30682e240550f674c3a70adf08a553f30d70cbda0ffa3ea710e9ab1e147c6",
    ),
    "fruit/studio": (703, "abb812db375896b1e80f7bfb287a9ec4f659c3464b07b7f50c8ad201b90a11fb"),
    "fruit/studio-unknown": (
        173,
        "2923da493c70a92e62a3f4cdc0c9f581e1eb348f7e00631e144e7b1f5c8c58f2",
    ),
    "hands/ankara": (400, "73d39213f0acc7a6bdcebe2a62e969f6202df7361fb55304d552bfc7ca8099db"),
    "hands/massey": (404, "b6d5d405d46ddd8eebabeccd466bbdd3221ef45ae8c3942a82705e106b1c549a"),
    "signs/belgium": (800, "91d32f2e88ddaecf46711e3ece32594eeef40210cf43f25f4589537d1eaaecdd"),
    "signs/belgium-unknown": (
        200,
        "db69dd25acf3bdb27960bfa579ba94860db860b04c89a54bc0a2addd45b15f3e",
    ),
    "signs/germany": (799, "6c069640130f53d8c5a22ef69d69d54a9e0e72cc77b9d41edf7e4d07d61583ff"),
    "signs/germany-unknown": (
        202,
        "5499bdca4ea61edc236bdcddfedba4937a98e29c0516ea0cc2a4ab96cfdf05c2",
    ),
    "solar/mono": (500, "4af52da150062eb13cf1962de32d6fb9d46bce67e6a01c258cc221fd564bc3e6"),
    "solar/poly": (500, "1f71bc646fea9fa612d442a4508047db91d642e994140fa2d3f641b2b849c583"),
    "steel/neu": (501, "e695dc504d294a7a6f72365e384303e391bfddf0686efef3bce48ae14bf3a8e8"),
    "steel/xsdd": (500, "03ed73512d7f952ef92c21ffc5de5762bce6d9cc913a105695d9d055dbcaf266"),
}

REAL_SHIFTS = {
    reference: ImageSet(f"shifts/{reference}", count, digest, sources=())
    for reference, (count, digest) in _COUNTS_AND_DIGESTS.items()
}
FISH = {
    "fish/examples": ImageSet(
        "streams/fish/examples",
        69,
        "5a31b1a1b8ac6453f6ccecf9527e9b18dbdb970cb14692dcb2571ad559a5a18d",
        sources=(),
    ),
    "fish/reef": ImageSet(
        "streams/fish/reef",
        2500,
        "735d2155c5c650c27b60b2d6f12270f8ea0d981aaea5792f20cf61fe5bebbd49",
        sources=(),
        table="truth.csv",
    ),
}
"""Three images of each of 23 kinds, and the frames of a reef where 11 of them live."""
SAMPLES = REAL_SHIFTS | FISH
SET_OF_DOMAIN = {name: data for data, name in (ref.split("/") for ref in REAL_SHIFTS)}
