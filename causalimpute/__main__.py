"""`python -m causalimpute` runs the README's example."""

import causalimpute as ci

if __name__ == "__main__":
    nsw = ci.load_dataset("nsw")
    res = ci.Model("re78 ~ treat * (age + educ)", nsw).fit(random_seed=1)
    print(res.summary())
